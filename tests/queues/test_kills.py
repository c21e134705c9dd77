"""Real workers drain both kinds of queue, and are killed on either side of the commit."""

import signal
from pathlib import Path

from django.db import connection

from deadletters.models import Drain, Letter
from tests.queues.brokers import AWS
from tests.support import until

CUT_OFF_THE_OTHERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
"""


def test_a_kill_on_either_side_of_the_commit_loses_and_doubles_nothing(rabbit, sqs, stack):
    for number in range(3):
        rabbit.kill(message_id=f"m-{number}")
        sqs.kill()
    rabbit.kill(b"no id")
    config = f'modules = ["dying"]\n{rabbit.table()}{sqs.table()}'
    env = AWS | {"BROKER": rabbit.host.url}
    stack.start(config, env=env, modules=Path(__file__).parent, parts=[])
    for point, letters in [("commit", 0), ("removal", 7)]:
        worker = stack.add("worker", env={"DIE_AT": point}, wait=False)
        assert worker.wait(60) == -signal.SIGKILL
        assert Letter.objects.count() == letters
        until(lambda: rabbit.depth("dead") == 4 and sqs.depth() == 3)
        Drain.objects.update(holder=None)  # as it would be after ten seconds

    worker = stack.add("worker", env={"DIE_AT": "never"})
    until(lambda: Drain.objects.exclude(emptied_at=None).count() == 2)
    for letters in (9, 10):  # the worker loses the database, twice
        with connection.cursor() as cursor:
            cursor.execute(CUT_OFF_THE_OTHERS)
        rabbit.publish(queue="dead", message_id=f"m-{letters}")
        until(lambda count=letters: Letter.objects.count() == count, seconds=60)
    worker.terminate()
    assert worker.wait(60) == 0
    assert (rabbit.depth("dead"), sqs.depth(), Letter.objects.count()) == (0, 0, 10)
    [flagged] = Letter.objects.filter(run__queue_message__isnull=False)
    assert flagged.run.input["body"] == "no id"
