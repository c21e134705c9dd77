"""Dead letters, what an operator can do about them, and the record of what was done."""
