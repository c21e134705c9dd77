"""The demo's additions to the `nixie` command."""
