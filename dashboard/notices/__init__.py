"""What Nixie tells people: alerts about incidents, and reports. Both leave by the outbox."""
