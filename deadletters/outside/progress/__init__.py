"""Tasks that are running elsewhere: which delivery may take steps, and a letter if one is lost."""
