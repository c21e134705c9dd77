"""The support agent as a plain loop, with a real MCP client and server, and the proxy between.

It has no adapter, so after a restart the model is asked again, and rewords its mail.
"""

import asyncio
import json
import os
import signal
import sys
import tempfile
import urllib.request
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters

from tests.frameworks import mcp_server, tools

USUAL_FLAGS = ["--read-only=find_*", "--not-applied=charge=declined", f"--timeout={tools.TIMEOUT}"]


def forked_server():
    """A command that stands for the server, which is a fork: importing it anew takes a second."""
    folder = tempfile.mkdtemp(dir=".")
    requests = f"{folder}/requests"
    replies = f"{folder}/replies"
    os.mkfifo(requests)
    os.mkfifo(replies)
    if os.fork() == 0:
        signal.alarm(300)  # in case no proxy ever comes
        os.dup2(os.open(replies, os.O_WRONLY), 1)
        os.dup2(os.open(requests, os.O_RDONLY), 0)
        sys.stdin = os.fdopen(0)
        sys.stdout = os.fdopen(1, "w")
        try:
            mcp_server.server.run()
        finally:
            os._exit(0)
    return ["sh", "-c", 'cat "$1" & exec cat > "$0"', requests, replies]


def proxy(customer, flags):
    """How a client starts the proxy, which notes its process id in `CUSTOMER.pid`."""
    command = [sys.executable, "-m", "nixie_client.mcp_proxy", *flags, "--", *forked_server()]
    noting = ["-c", 'echo $$ > "$0"; exec "$@"', f"{customer}.pid"]
    return StdioServerParameters(command="sh", args=noting + command, env=dict(os.environ))


def script(customer, sessions, flags, mode="auto"):
    """Make these calls, each `[tool, arguments, meta]`, through one proxy for each session."""

    async def session(calls, parameters):
        async with Client(parameters, mode=mode) as client:
            await client.list_tools()
            return [await _outcome(client, customer, *call) for call in calls]

    return [asyncio.run(session(calls, proxy(customer, flags))) for calls in sessions]


async def _outcome(client, customer, tool, arguments, meta=None):
    try:
        result = await client.call_tool(tool, {"customer": customer} | arguments, meta=meta)
    except MCPError as error:
        return ["protocol error", str(error)]
    return ["error" if result.is_error else "result", result.content[0].text]


def look_around(customer):
    """All that a client sees of the server, without the proxy and with it."""

    async def look(parameters):
        progress = []

        async def note(*report):
            progress.append(report)

        async with Client(parameters, mode="legacy") as client:
            charge = {"customer": customer, "cents": 500}
            seen = [
                await client.list_tools(),
                await client.read_resource("shop://terms"),
                await client.get_prompt("greeting", {"name": "Ana"}),
                await client.call_tool("charge", charge, progress_callback=note),
            ]
        return [each.model_dump(mode="json") for each in seen] + [progress]

    command, *arguments = forked_server()
    direct = asyncio.run(look(StdioServerParameters(command=command, args=arguments)))
    return [direct, asyncio.run(look(proxy(customer, [f"--run-id={customer}"])))]


def retry_until_settled(customer, flags):
    """One session, whose caller gives up on its charge, and asks again until it has the result."""

    async def session(parameters):
        async with Client(parameters) as client:
            await client.list_tools()
            await _outcome(client, customer, "mail", {"text": "First."})
            call = asyncio.create_task(_outcome(client, customer, "charge", {"cents": 500}))
            while not Path(f"{customer}.give-up").exists():
                await asyncio.sleep(0.05)
            call.cancel()
            while True:
                await asyncio.sleep(0.5)
                outcome = await _outcome(client, customer, "charge", {"cents": 500})
                if outcome[0] == "result":
                    return [outcome, await _outcome(client, customer, "mail", {"text": "Second."})]

    return asyncio.run(session(proxy(customer, flags)))


def ask_twice(customer, flags):
    """One session, whose caller cancels a charge that takes too long, and asks for it again."""

    async def session(parameters):
        async with Client(parameters) as client:
            await client.list_tools()
            first = asyncio.create_task(_outcome(client, customer, "charge", {"cents": 500}))
            await asyncio.sleep(1)
            first.cancel()
            await asyncio.wait([first])
            Path(f"{customer}.asked-again").touch()
            return await _outcome(client, customer, "charge", {"cents": 500})

    return asyncio.run(session(proxy(customer, flags)))


def work(customer, mode="auto", flags=USUAL_FLAGS):
    """Run the agent, and return its answer. `mode` chooses the version of the protocol."""
    parameters = proxy(customer, [f"--run-id={customer}", "--workflow=support", *flags])
    return asyncio.run(_loop(Client(parameters, mode=mode), customer))


async def _loop(client, customer):
    messages = [{"role": "user", "content": tools.question(customer)}]
    async with client:
        await client.list_tools()
        while True:
            answer = _ask(messages)
            messages.append(answer)
            if "tool_calls" not in answer:
                return answer["content"]
            results = await asyncio.gather(*(_call(client, call) for call in answer["tool_calls"]))
            messages.extend(results)
            for result in results:
                if "has stopped" in result["content"]:
                    return result["content"]


def _ask(messages):
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urllib.request.urlopen(url, json.dumps({"messages": messages}).encode()) as reply:
        return json.load(reply)["choices"][0]["message"]


async def _call(client, call):
    tool = call["function"]["name"]
    arguments = json.loads(call["function"]["arguments"])
    result = await client.call_tool(tool, arguments)
    if tool == "charge" and not result.is_error:
        await asyncio.to_thread(tools.post, "charge/received", customer=arguments["customer"])
    return {"role": "tool", "tool_call_id": call["id"], "content": result.content[0].text}
