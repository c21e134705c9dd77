import logging

import httpx
import pytest

from evidence.tools.sources import rabbitmq as rabbitmq_source
from evidence.tools.sources import sqs as sqs_source
from tests.queues.brokers import AWS, Rabbit, Relay, Sqs


@pytest.fixture(autouse=True)
def no_polling_pause(monkeypatch):
    monkeypatch.setattr(rabbitmq_source, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(sqs_source, "POLL_SECONDS", 0)


@pytest.fixture
def rabbit(rabbitmq, db, configure, monkeypatch):
    """The source `billing`, which Nixie reaches through `rabbit.relay`."""
    broker = Rabbit(rabbitmq)
    with broker.connection, Relay(rabbitmq.port) as broker.relay:
        monkeypatch.setenv(
            "BROKER", rabbitmq.url.replace(f":{rabbitmq.port}/", f":{broker.relay.port}/")
        )
        configure(broker.table())
        yield broker


@pytest.fixture(scope="session")
def moto_relay():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with Relay(server.get_host_and_port()[1]) as relay:
        yield relay
    server.stop()


@pytest.fixture
def make_sqs(moto_relay, db, configure, monkeypatch):
    """`make_sqs(suffix)` makes the source `orders`."""
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    url = f"http://127.0.0.1:{moto_relay.port}"
    httpx.post(f"{url}/moto-api/reset", trust_env=False, verify=False)

    def make(suffix=""):
        broker = Sqs(url, suffix)
        broker.relay = moto_relay
        configure(broker.table())
        return broker

    return make


@pytest.fixture
def sqs(make_sqs):
    return make_sqs()
