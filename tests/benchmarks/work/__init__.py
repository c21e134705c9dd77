"""The same work for each engine, as its worker processes import it."""
