"""The MCP proxy's own input. `tests/frameworks` has it between a real client and server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nixie_client
import pytest
from nixie_client.mcp_proxy.__main__ import main


def test_no_call_reaches_the_server_unrecorded(nixie, tmp_path):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "charge"}}
    without_id = {name: part for name, part in call.items() if name != "id"}
    unusable = [[call], without_id, call | {"params": {"name": "charge", "arguments": []}}]
    ping = '{"jsonrpc": "2.0",   "id": 2, "method": "ping"}\n'
    lines = [json.dumps(message) + "\n" for message in unusable] + ["{not json\n", ping]
    server = ["sh", "-c", 'echo "${NIXIE_TOKEN-unset}" > token; cat > received']
    env = {"NIXIE_URL": nixie.url, "NIXIE_TOKEN": "secret"}
    proxy = subprocess.run(
        [sys.executable, "-m", "nixie_client.mcp_proxy", "--run-id=one", "--", *server],
        input="".join(lines),
        env=os.environ | env | {"PYTHONPATH": str(Path(nixie_client.__file__).parents[1])},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    answers = [json.loads(line) for line in proxy.stdout.strip().splitlines()]
    assert [answer["error"]["code"] for answer in answers] == [-32600] * 4
    assert (tmp_path / "received").read_text() == ping
    assert (tmp_path / "token").read_text() == "unset\n"
    assert proxy.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--run-id=one"], "give the server's command"),
        (["--end"], "--end takes a --run-id"),
        (["--not-applied=charge=(", "--", "cat"], "no regular expression"),
        (["--timeout=0", "--", "cat"], "above 0"),
    ],
)
def test_a_wrong_command_line_is_explained(capsys, arguments, words):
    with pytest.raises(SystemExit):
        main(arguments)
    assert words in capsys.readouterr().err
