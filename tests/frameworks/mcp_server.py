"""The support tools as an MCP server over stdio. It knows nothing of Nixie."""

import anyio.to_thread
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from tests.frameworks import tools

server = MCPServer("shop", log_level="ERROR")
server.tool(annotations=ToolAnnotations(read_only_hint=True))(tools.find_order)


@server.tool()
async def charge(customer: str, cents: int, ctx: Context) -> dict[str, str]:
    """Charge the customer's card."""
    await ctx.report_progress(1, 2)
    try:
        return await anyio.to_thread.run_sync(
            lambda: tools.post("charge", customer=customer, cents=cents)
        )
    except tools.CardDeclined as declined:
        raise ToolError(str(declined)) from None


@server.tool()
def mail(customer: str, text: str) -> dict:
    """Send the customer a mail."""
    return tools.post("mail", customer=customer, text=text)


@server.resource("shop://terms")
def terms() -> str:
    return "No refunds."


@server.prompt()
def greeting(name: str) -> str:
    return f"Dear {name}"


if __name__ == "__main__":
    server.run()
