import json
import ssl
import time

import pytest
import trustme

from evidence.calls import call_tool
from evidence.catalog import catalog
from evidence.tools.base import Call

MAIL = {"to": "ana@example.com", "subject": "Renewed", "body": "Thank you."}
SCHEMA = {"type": "object", "required": ["text"]}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {toml(part)}' for key, part in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


@pytest.fixture
def declare(configure):
    """Makes these settings the table [tools.it], and returns the tool."""

    def write(more="", **settings):
        lines = [f"{key} = {toml(value)}" for key, value in settings.items()]
        configure("\n".join(["[tools.it]", *lines, more]))
        return catalog().tools["it"]

    return write


@pytest.fixture
def llm(declare, web_server):
    usual = {"kind": "llm", "url": f"{web_server.url}/v1", "model": "m", "output_schema": SCHEMA}
    return lambda **settings: declare(**usual | settings)


def context(tool):
    return Call("run:step", 1, "run", "step", "1-abc", time.monotonic() + tool.timeout)


def call(tool, payload):
    """One call, as the engine makes it."""
    return call_tool(tool, tool.normalise(payload), context(tool), lambda late: None)


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS context for 127.0.0.1, and the file of the authority that signed it."""
    authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return server, str(tmp_path / "ca.pem")
