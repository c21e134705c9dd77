"""The kinds of tool. They know nothing of the catalog, nixie.toml or the engine."""
