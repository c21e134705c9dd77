"""The proxy's command line."""

import argparse
import os
import re
import sys

from nixie_client import Client, NixieError
from nixie_client.mcp_proxy.knowledge import Knowledge
from nixie_client.mcp_proxy.runs import Runs
from nixie_client.mcp_proxy.session import Session
from nixie_client.waiting import YEAR

PROGRAM = "nixie-mcp-proxy"
BLOCK_FOR = 30  # seconds; many callers give a call up after a minute


def main(arguments: list[str] | None = None) -> int:
    """Run the proxy until its caller or its server leaves. Returns the exit status."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.end and (options.command or not options.run_id):
        parser.error("--end takes a --run-id and no command")
    if not options.end and not options.command:
        parser.error("give the server's command after --")
    try:
        with Client() as client:
            return _run(client, options)
    except (NixieError, OSError) as error:
        print(f"{PROGRAM}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(client: Client, options: argparse.Namespace) -> int:
    if options.end:
        workflow = client.run(options.run_id)["workflow"]
        with client.guard(options.run_id, workflow):
            return 0
    knowledge = Knowledge(
        read_only=options.read_only,
        trusts_hints=options.trust_read_only_hints,
        idempotent=options.idempotent,
        approve=options.approve,
        not_applied=options.not_applied,
        timeout=options.timeout,
    )
    runs = Runs(
        client,
        options.workflow,
        options.subject,
        metadata=dict(options.metadata),
        keep_open=options.keep_open,
        block_for=options.block_for,
    )
    environment = {name: value for name, value in os.environ.items() if name != "NIXIE_TOKEN"}
    return Session(options.command, environment, knowledge, runs, options.run_id).serve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [options] -- COMMAND...",
        description="Guard the tools of an MCP server. Set NIXIE_URL and NIXIE_TOKEN.",
        epilog="A TOOL may be a pattern such as 'get_*', and its flag may be repeated.",
    )
    add = parser.add_argument
    add("--run-id", metavar="ID", help="the run of each call that names none in its _meta")
    add("--workflow", default="mcp", metavar="NAME", help="what the desk lists the run under")
    add("--subject", help="whom the run concerns")
    add(
        "--metadata",
        action="append",
        default=[],
        type=_name_and_value,
        metavar="NAME=VALUE",
        help="a short string to keep with each run; may be repeated",
    )
    add(
        "--read-only",
        action="append",
        default=[],
        metavar="TOOL",
        help="it changes nothing: pass its calls through unrecorded",
    )
    add(
        "--trust-read-only-hints",
        action="store_true",
        help="the same for each tool that the server lists with readOnlyHint",
    )
    add(
        "--idempotent",
        action="append",
        default=[],
        metavar="TOOL",
        help="the same call twice does no more than once",
    )
    add(
        "--not-applied",
        action="append",
        default=[],
        type=_tool_and_pattern,
        metavar="TOOL[=REGEX]",
        help="its errors, or those that match, mean that nothing happened; any other is doubt",
    )
    add(
        "--approve",
        action="append",
        default=[],
        metavar="TOOL",
        help="each of its calls waits for a person's yes",
    )
    add(
        "--block-for",
        type=_seconds,
        default=BLOCK_FOR,
        metavar="SECONDS",
        help="how long such a call blocks, before the caller is told to ask again later",
    )
    add("--timeout", type=_seconds, metavar="SECONDS", help="the longest that a call can take")
    add("--keep-open", action="store_true", help="do not end the run when the caller closes")
    add("--end", action="store_true", help="end a run that was kept open, and exit")
    add("command", nargs="*", metavar="COMMAND", help="starts the server")
    return parser


def _tool_and_pattern(text: str) -> tuple[str, re.Pattern[str]]:
    tool, _, pattern = text.partition("=")
    try:
        return tool, re.compile(pattern)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{pattern!r} is no regular expression: {error}") from None


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError("give a name and a value, such as tenant=acme")
    return name, value


def _seconds(text: str) -> float:
    seconds = float(text)
    if not 0 < seconds <= YEAR:
        raise argparse.ArgumentTypeError("give seconds, above 0 and up to a year")
    return seconds


if __name__ == "__main__":
    sys.exit(main())
