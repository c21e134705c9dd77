"""The HTTP API for operators and for systems outside."""
