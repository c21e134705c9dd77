"""Where the tests' PostgreSQL comes from."""
