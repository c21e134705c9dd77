"""Runs Nixie on one machine: its home, a private PostgreSQL, and the parts."""
