"""The shapes of what ties a run to a team's other tools: its metadata, and web addresses."""
