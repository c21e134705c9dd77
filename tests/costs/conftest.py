"""A workflow that asks a model on loopback, and then sends a mail."""

import pytest

from dashboard.costs import accounting, totals
from dashboard.measures.series import Span
from deadletters.spending import runs
from evidence import start_run
from evidence.models import Run
from tests.servers import Reply
from tests.support import drain

# A call of 1,000 tokens in and 100 out costs 30 cents.
PRICES = "[prices.small]\ninput = 200\noutput = 1000\ncache_read = 20\n"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
BUSY = Reply(429, {"error": {"code": "rate_limit_exceeded"}})
NO_KEY = Reply(401, {"error": {"code": "invalid_api_key"}})


def says(content='{"text": "Hi"}', usage=USAGE, finish_reason="stop"):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return Reply(200, {"model": "small-2026", "choices": [choice], "usage": usage})


def spent(run_id):
    return runs.of(Run.objects.get(run_id=run_id))


def last_hour(**filters):
    accounting.catch_up()
    return Span.latest("1h", **filters)


def prompts():
    return {row.prompt_version: row for row in totals.by_prompt(last_hour())}


class Shop:
    def __init__(self, world, model):
        self.world = world
        self.model = model
        model.answer = lambda request: says()
        self.deploy()

    def deploy(self, prompt_version="v1", prices=PRICES, model="small", url=""):
        self.world.setup(f"""
            [tools.write]
            kind = "llm"
            url = "{url or self.model.url}/v1"
            model = "{model}"
            prompt_version = "{prompt_version}"
            max_attempts = 3
            breaker_threshold = 1000
            output_schema = {{ type = "object", required = ["text"] }}
            {prices}
        """)

    def run(self, run_id, *answers, mail=None, workflow="shop", **options):
        """`answers` are the model's first ones, and `mail` is what the mail raises."""
        self.model.script(*answers)
        if mail:
            self.world.script("mail", mail)
        steps = [{"step_id": tool, "tool": tool, "payload": {}} for tool in ("write", "mail")]
        start_run(run_id, workflow, steps=steps, **options)
        drain()


@pytest.fixture
def shop(world, web_server):
    return Shop(world, web_server)
