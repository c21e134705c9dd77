"""One action on a frozen set of letters: previewed, confirmed, then carried out in waves."""
