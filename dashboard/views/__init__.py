"""The pages. A view reads the request and calls a service; the rules are in the services."""
