"""The calls that every agent makes, whatever its framework."""

import json
import os
import urllib.request

_opener = urllib.request.build_opener()


def post(route, ticket, **fields):
    body = json.dumps(fields | {"ticket": ticket, "pid": os.getpid()}).encode()
    with _opener.open(f"{os.environ['WORLD_URL']}/{route}", body, timeout=60) as reply:
        return json.load(reply)


def charge(ticket: str, words: str) -> dict:
    """Charge the customer's card."""
    return post("charge", ticket, words=words)


def mail(ticket: str, words: str) -> dict:
    """Send the customer a mail."""
    return post("mail", ticket, words=words)
