"""What models cost: the calls in the evidence, their prices, and what a replay would spend."""
