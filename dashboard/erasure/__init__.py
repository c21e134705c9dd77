"""Removes a person from the database: `finding` says where they are, and `erasing` acts."""
