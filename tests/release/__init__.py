"""What the first release, commit aeb7c0d, stored and offered must keep working."""
