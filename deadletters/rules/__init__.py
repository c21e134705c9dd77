"""Rules replay or discard letters by themselves. They act only through batches."""
