"""What is measured (definitions), how it is stored (rollups), read (series) and drawn (charts)."""
