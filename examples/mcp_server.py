"""An ordinary MCP server, for `with_mcp.py`. It knows nothing of Nixie."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="WARNING")


@server.tool()
def find_order(customer: str) -> dict:
    """Look up the customer's order."""
    return {"customer": customer, "cents": 500}


@server.tool()
def charge(customer: str, cents: int) -> dict:
    """Charge the customer's card."""
    print(f"Charged {customer} {cents} cents.", file=sys.stderr)
    return {"id": "ch_1"}


if __name__ == "__main__":
    server.run()
