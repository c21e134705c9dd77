"""The subcommands that exist only under the demo's settings."""
