"""`nixie-mcp-proxy`: guards the tools of any MCP server that speaks over stdio.

It passes lines of JSON-RPC through and reads only the few that it needs, so it works with every
version of the protocol, and without an MCP library.
"""
