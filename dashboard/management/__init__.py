"""The `nixie` command's subcommands, and what they share."""
