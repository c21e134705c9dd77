"""One worker drains a real RabbitMQ's dead-letter queue: the rate, the memory, and what is lost."""

from tests.deployment import deployed  # isort: skip

import argparse
import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import amqp
from django.db.models import Max, Min

from deadletters.models import Drain, Letter, QueueMessage
from evidence.models import Run
from tests.rabbitmq import VirtualHost, shared_broker
from tests.support import until

CONFIG = '[sources.shop]\nkind = "rabbitmq"\nbroker_env = "BROKER"\ndead_letter_queue = "dead"'
PATIENCE = 3600  # seconds


def depth(channel):
    return channel.queue_declare("dead", passive=True).message_count


def fill(channel, count):
    """Each message expires at once, so RabbitMQ itself moves it. Every second one has no id."""
    dead_end = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    durable = {"durable": True, "auto_delete": False}
    channel.queue_declare("dead", **durable)
    channel.queue_declare("orders", arguments=dead_end | {"x-message-ttl": 0}, **durable)
    for number in range(count):
        body = {"order": number, "to": f"c{number}@example.com", "text": "Hello. " * 130}
        message = amqp.Message(json.dumps(body).encode(), delivery_mode=2)
        if number % 2:
            message.properties["message_id"] = f"order-{number}"
        channel._basic_publish(message, routing_key="orders")  # without waiting for each
    until(lambda: depth(channel) == count, PATIENCE)


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def wait_for_letters(count):
    until(lambda: Drain.objects.filter(taken__gte=count).exists(), PATIENCE)


def drain(stack, count, kills):
    """Returns the worker's peak memory after a tenth of the messages, and at the end."""
    wait_for_letters(count // 10)
    early = peak = peak_megabytes(stack.worker)
    for kill in range(1, kills + 1):
        wait_for_letters(count * kill // (kills + 1))
        peak = max(peak, peak_megabytes(stack.worker))
        stack.kill(stack.worker)
        stack.add("worker")
    until(Drain.objects.exclude(emptied_at=None).exists, PATIENCE)
    time.sleep(1)  # anything that is still to come would be a fault, and must be counted
    return early, max(peak, peak_megabytes(stack.worker))


def report(count, left, early, peak):
    payloads = Run.objects.values_list("input", flat=True).iterator()
    letters = Counter(payload["body"]["order"] for payload in payloads)
    lost = sum(number not in letters for number in range(count))
    twice = letters.total() - len(letters)
    flagged = QueueMessage.objects.exclude(copy_of="").count()
    times = Letter.objects.aggregate(first=Min("arrived_at"), last=Max("arrived_at"))
    seconds = (times["last"] - times["first"]).total_seconds()
    print(f"{count:,} messages of 1 kB in {seconds:.0f} s: {count / seconds:,.0f} a second")
    print(f"Lost: {lost}. Left in the queue: {left}. Second letters: {twice}, flagged: {flagged}.")
    print(f"The worker's peak memory: {early:.0f} MB after a tenth, {peak:.0f} MB at the end")
    assert not lost and not left and twice == flagged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="messages in the queue")
    parser.add_argument("--kills", type=int, default=0, help="how often the worker is killed")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        shared_broker(Path(folder)) as broker,
        VirtualHost(broker) as host,
        host.connect() as connection,
        deployed() as (_, stack),
    ):
        channel = connection.channel()
        fill(channel, options.count)
        stack.start(CONFIG, env={"BROKER": host.url}, parts=["worker"])
        early, peak = drain(stack, options.count, options.kills)
        stack.kill(stack.worker)  # so that whatever it has not removed is in the queue again
        time.sleep(1)
        report(options.count, depth(channel), early, peak)


if __name__ == "__main__":
    main()
