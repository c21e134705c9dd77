"""The tools that every framework's agent has, and the entry to an agent's process.

An agent is a module `with_FRAMEWORK` that has a function for each way of running it. Each takes the
customer, who is also the run's id. NIXIE_URL, NIXIE_TOKEN, OPENAI_BASE_URL and LEDGER_URL say where
things are.
"""

import asyncio
import contextlib
import functools
import importlib
import inspect
import json
import os
import urllib.error
import urllib.request

from nixie_client import Client, Waiting, effect

INSTRUCTIONS = "You settle support tickets."
TIMEOUT = float(os.environ.get("TOOL_TIMEOUT", 60))  # seconds
NEEDS_A_YES = 777  # cents


class CardDeclined(Exception):
    pass


def question(customer):
    return f"Renew the plan of {customer}"


def post(path, **entry):
    """Send the ledger a request, which it applies."""
    url = f"{os.environ['LEDGER_URL']}/{path}"
    try:
        with urllib.request.urlopen(url, json.dumps(entry).encode(), timeout=TIMEOUT) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        if error.code == 402:
            raise CardDeclined("The card was declined.") from None
        raise


def reports_its_receipt(function):
    """Tell the ledger once Nixie has the receipt, so that a test can kill the agent just then."""

    @functools.wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        customer = inspect.signature(function).bind(*args, **kwargs).arguments["customer"]
        post(f"{function.__name__}/received", customer=customer)
        return result

    return call


def find_order(customer: str) -> dict:
    """Look up the customer's order."""
    return {"customer": customer, "cents": 500}


@reports_its_receipt
@effect(
    "charge",
    not_applied=CardDeclined,
    timeout=TIMEOUT,
    approve_if={"properties": {"cents": {"const": NEEDS_A_YES}}},
)
def charge(customer: str, cents: int) -> dict:
    """Charge the customer's card."""
    return post("charge", customer=customer, cents=cents)


@effect("mail", timeout=TIMEOUT)
def mail(customer: str, text: str) -> dict:
    """Send the customer a mail."""
    return post("mail", customer=customer, text=text)


@effect("mail", timeout=TIMEOUT)
async def async_mail(customer: str, text: str) -> dict:
    """Send the customer a mail."""
    return await asyncio.to_thread(post, "mail", customer=customer, text=text)


async_mail.__name__ = "mail"


def _agent(framework, way):
    return getattr(importlib.import_module(f"tests.frameworks.with_{framework}"), way)


def serve(framework, way, workflow):
    """Resume each run that may go on, until the process is killed."""
    Client().serve({workflow: _agent(framework, way)})


def work_after_a_release(**arguments):
    """`work`, with instructions that have changed."""
    global INSTRUCTIONS
    INSTRUCTIONS += " Be kind."
    return work(**arguments)


def work_until_it_waits(framework, way, customer):
    """Returns the class of what comes out of the framework, before the guard has its say."""
    guard = Client().guard(customer, "support", input=customer, block_for=1)
    with contextlib.suppress(Waiting), guard:
        try:
            outcome = _agent(framework, way)(customer)
            if inspect.iscoroutine(outcome):
                outcome = asyncio.run(outcome)
        except BaseException as error:
            outcome = error
    return type(outcome).__name__


def work(framework, way, customer, workflow="support", **options):
    """Run the agent inside its guard, and return its answer."""
    function = _agent(framework, way)
    guard = Client().guard(customer, workflow, input=customer)
    if not inspect.iscoroutinefunction(function):
        with guard:
            return function(customer, **options)

    async def main():
        async with guard:
            return await function(customer, **options)

    return asyncio.run(main())
