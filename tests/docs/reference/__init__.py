"""Writes the reference from the code. Each module's `generate` yields the blocks of one page."""
