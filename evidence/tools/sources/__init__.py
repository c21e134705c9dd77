"""The systems that work goes back to. Only nixie.toml says where they are; a record never does."""
