"""Carries runs out. It decides what to do, and has `evidence.transitions` write it."""
