"""An MCP client whose server is behind the proxy.

pip install ./client mcp
python examples/with_mcp.py ticket-81 ana
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def support(run_id: str, customer: str) -> None:
    """Charge the customer the price of their order."""
    proxy = StdioServerParameters(
        command="nixie-mcp-proxy",
        args=["--run-id", run_id, "--keep-open", "--read-only", "find_order", "--", *SERVER],
        env={name: os.environ[name] for name in ("NIXIE_URL", "NIXIE_TOKEN")},
    )
    async with Client(proxy) as shop:
        order = await shop.call_tool("find_order", {"customer": customer})
        price = json.loads(order.content[0].text)
        receipt = await shop.call_tool("charge", price, meta={"nixie/end": True})  # the last call
        print(receipt.content[0].text)


if __name__ == "__main__":
    asyncio.run(support(*sys.argv[1:]))
