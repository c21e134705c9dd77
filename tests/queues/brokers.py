"""The other side of a source: a real RabbitMQ, and moto's SQS, each with queues that fail."""

import select
import socket
import threading
import time
from contextlib import suppress
from functools import cache

import amqp
import boto3

from deadletters.models import Letter
from deadletters.outside.draining import Drainer
from evidence.catalog import catalog
from tests.support import until

AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "only-for-moto",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "no_proxy": "127.0.0.1",
}


def drained(name):
    """Drain a source once, and return the letters that this made."""
    before = list(Letter.objects.values_list("pk", flat=True))
    Drainer(catalog().source(name)).drain(until_empty=True)
    return list(Letter.objects.exclude(pk__in=before).order_by("pk"))


class Rabbit:
    """The exchange `billing` feeds `invoices` and `audit`. What they reject goes to `dead`."""

    def __init__(self, host):
        self.host = host
        self.connection = host.connect()
        self.channel = self.connection.channel()
        self.channel.auto_decode = False
        self.channel.exchange_declare("billing", "fanout", auto_delete=False)
        self.declare("dead")
        for queue in ("invoices", "audit"):
            dead_end = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
            self.declare(queue, dead_end)
            self.channel.queue_bind(queue, "billing")

    def table(self, more='queues = ["invoices"]'):
        return (
            '[sources.billing]\nkind = "rabbitmq"\nbroker_env = "BROKER"\n'
            f'dead_letter_queue = "dead"\nmax_attempts = 2\n{more}\n'
        )

    def declare(self, queue, arguments=None):
        self.channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)

    def publish(self, body=b"{}", queue="invoices", **properties):
        message = amqp.Message(body, **properties)
        self.channel.basic_publish(message, routing_key=queue)

    def kill(self, body=b"{}", **properties):
        self.publish(body, **properties)
        self.reject()

    def reject(self, queue="invoices"):
        """Its consumer gives the next message up."""
        before = self.depth("dead")
        message = until(lambda: self.channel.basic_get(queue))
        self.channel.basic_reject(message.delivery_tag, requeue=False)
        until(lambda: self.depth("dead") > before)
        return message

    def take(self, queue="invoices"):
        return self.channel.basic_get(queue, no_ack=True)

    def depth(self, queue):
        return self.channel.queue_declare(queue, passive=True).message_count


class Sqs:
    """`orders` moves a message to `orders-dead` after one receive."""

    def __init__(self, url, suffix=""):
        self.url = url
        self.suffix = suffix
        self.client = _client(url)
        self.dead = self.create("orders-dead")
        arn = self.client.get_queue_attributes(QueueUrl=self.dead, AttributeNames=["QueueArn"])
        target = arn["Attributes"]["QueueArn"]
        policy = f'{{"deadLetterTargetArn": "{target}", "maxReceiveCount": 1}}'
        self.queue = self.create("orders", RedrivePolicy=policy)

    def table(self, more=""):
        return (
            f'[sources.orders]\nkind = "sqs"\ndead_letter_queue = "orders-dead{self.suffix}"\n'
            f'endpoint_url = "{self.url}"\nmax_attempts = 2\n{more}\n'
        )

    def create(self, name, **attributes):
        if self.suffix:
            attributes["FifoQueue"] = "true"
        made = self.client.create_queue(QueueName=name + self.suffix, Attributes=attributes)
        return made["QueueUrl"]

    def kill(self, body="{}", **more):
        self.client.send_message(QueueUrl=self.queue, MessageBody=body, **more)
        self.reject()

    def reject(self):
        """Its consumer fails on every message."""
        for _ in range(2):
            self.receive(VisibilityTimeout=0)

    def receive(self, **more):
        answer = self.client.receive_message(
            QueueUrl=self.queue,
            MaxNumberOfMessages=10,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["All"],
            **more,
        )
        return answer.get("Messages", [])

    def depth(self):
        sizes = self.client.get_queue_attributes(QueueUrl=self.dead, AttributeNames=["All"])
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        return sum(int(sizes["Attributes"][name]) for name in names)


@cache
def _client(url):
    return boto3.Session().client("sqs", endpoint_url=url)


class Relay:
    """A way to a server that can be cut: at once, or when the server answers some request."""

    def __init__(self, port):
        self.tls = None  # an SSLContext, with which it then answers
        self.down = False
        self.lose_answer_to = None  # bytes in a request
        self.stall_at = None  # bytes in a request, after which it reads nothing for two seconds
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        doomed = False
        server = socket.create_connection(("127.0.0.1", self._target))
        with client, server, suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls:
                client = self.tls.wrap_socket(client, server_side=True)
            while True:
                sender = select.select([client, server], [], [])[0][0]
                data = sender.recv(2**16)
                if not data or self.down or (doomed and sender is server):
                    return
                if sender is client and self.lose_answer_to and self.lose_answer_to in data:
                    self.lose_answer_to = None
                    doomed = True
                if self.stall_at and self.stall_at in data:
                    self.stall_at = None
                    time.sleep(2)
                (server if sender is client else client).sendall(data)
