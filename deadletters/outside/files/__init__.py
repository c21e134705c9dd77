"""Turns a file into records, as a stream."""
