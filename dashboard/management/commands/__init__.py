"""One module for each subcommand of `nixie`."""
