"""Reads dead letters in the shapes in which other systems keep them."""
