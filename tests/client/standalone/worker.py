"""A Celery worker whose broker is in its own memory. Its argument lists the tasks to queue."""

import json
import sys

from celery import Celery
from nixie_client.celery import report_failures, step

app = Celery("shop", broker="memory://", fixups=[])
app.conf.broker_transport_options = {"polling_interval": 0.01}
report_failures(app, "shop")

ERRORS = {"refused": ConnectionRefusedError, "lost": TimeoutError}


def attempt(trouble):
    if trouble:
        raise ERRORS[trouble](trouble)


@app.task(name="renew", bind=True, autoretry_for=[OSError], max_retries=1, default_retry_delay=0)
def renew(task, charge, mail):
    """Each argument lists what goes wrong with that step, on the first try and on the second."""
    step("charge", attempt, charge[task.request.retries])
    step("mail", attempt, mail[task.request.retries])


@app.task(name="plain")
def plain():
    raise ValueError("no steps")


if __name__ == "__main__":
    for options in json.loads(sys.argv[1]):
        app.send_task(**options)
    app.worker_main(["worker", "--pool=solo", "--without-mingle", "--without-gossip"])
