"""Approvals, cancels, timeouts and signals race each other, and workers that are killed."""
