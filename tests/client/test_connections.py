"""A guard reaches Nixie over TLS, under a path, and through a proxy."""

import ssl

import pytest
import trustme
from nixie_client import Client, effect

from tests.servers import Reply, WebServer, closed_port

HELD = {"status": "running", "workflow": "w", "input": None, "subject": "", "lease": 600}
CALL = {"action": "call", "step_id": "s", "key": "k", "attempt": 1, "reference": "r", "seconds": 60}
ROUTES = ["hold", "calls?wait=20", "receipts", "leave"]


def one_step(url):
    with Client(url, "token", tries=1) as nixie, nixie.guard("r", "w"):
        effect("nothing")(lambda: None)()


def answer(request):
    return Reply(200, HELD | CALL)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch, tmp_path):
    monkeypatch.setenv("NIXIE_SPOOL", str(tmp_path))
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_over_tls_and_under_a_path(monkeypatch, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with WebServer(answer, tls) as server:
        one_step(f"{server.url}/desk/")
    paths = [request.path for request in server.requests]
    assert paths == [f"/desk/api/v1/runs/r/{route}" for route in ROUTES]
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer token"}


def test_through_a_proxy(monkeypatch):
    url = f"http://{closed_port()}"
    with WebServer(answer) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        one_step(url)
    paths = [request.path for request in proxy.requests]
    assert paths == [f"{url}/api/v1/runs/r/{route}" for route in ROUTES]
