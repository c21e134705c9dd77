"""What Nixie tells people: alerts about troubles, and reports. Both leave by the outbox."""
