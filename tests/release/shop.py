"""The deployment that the release's backup belongs to: its tools, workflows and nixie.toml."""

import json
import os
from collections import defaultdict, deque

from evidence import Call, Unknown, tool, workflow

PASSWORD = "correct horse battery"
SOURCE_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
LOST = "applied, but the reply is lost"
TOOLS = {
    "draft": {"effect": "none"},
    "reserve": {"compensate_with": "release"},
    "charge": {"compensate_with": "refund"},
    "pay": {"effect": "idempotent"},
    "wire": {"sensitive": True},
    "mail": {},
    "release": {},
    "refund": {},
}

# By tool, what its next calls do: raise an exception, or LOST.
scripts = defaultdict(deque)


def config(source_url):
    return f"""
        modules = ["tests.release.shop"]
        approvals = {{ sensitive = true }}

        [sources.billing]
        kind = "webhook"
        url = "{source_url}"
        secret_env = "SOURCE_SECRET"
    """


def declare(name, settings):
    @tool(name, max_attempts=2, **settings)
    def call(payload: dict, call: Call) -> dict:
        behaviour = scripts[name].popleft() if scripts[name] else None
        if isinstance(behaviour, Exception):
            raise behaviour
        with open(os.environ["SHOP_LEDGER"], "a") as ledger:
            ledger.write(json.dumps([call.run_id, name, call.key]) + "\n")
        if behaviour == LOST:
            raise Unknown("The connection closed before the reply.")
        return {"id": f"{name}/{call.key}"}


def effects(ledger):
    """The run, tool and key of each call that a provider applied, in order."""
    return [json.loads(line) for line in ledger.read_text().splitlines()]


for name, settings in TOOLS.items():
    declare(name, settings)


@workflow("order")
def order(run, given):
    draft = run.step("draft", "draft", given, intent="Word the mail", model="m1")
    run.step("charge", "charge", {"cents": given["cents"]})
    run.step("mail", "mail", {"body": draft["id"]})
