"""What models cost, and how often their prompts fail: the totals, their charts and their API."""
