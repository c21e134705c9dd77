"""What one connection to PostgreSQL could take, if the workers' Python cost nothing."""

import time

from evidence import leases
from evidence.database import own_connection
from evidence.engine.group_commit import BY_INDEX
from evidence.receipts import Outcome, Receipt
from evidence.requests import StepRequest
from evidence.steps import new_step
from evidence.transitions import attempts, runs, steps

AT_ONCE = 50  # runs in one commit


class Commits:
    """Sends the engine's own statements, and counts only the time that they take."""

    def __init__(self, database):
        self.seconds = 0
        self._database = database
        self._rows = []

    def claim(self):
        started = time.perf_counter()
        claimed = leases.claim(lane="", limit=AT_ONCE, seconds=600, workflows=["work"])
        self.seconds += time.perf_counter() - started
        return claimed

    def add(self, statement, row):
        self._statement = statement
        self._rows.append(row)

    def commit(self):
        """The ids that were written, in the order of their rows."""
        rows = {"rows": f"[{','.join(self._rows)}]"}
        self._rows = []
        started = time.perf_counter()
        written = self._database.execute(self._statement.together, rows, prepare=True).fetchall()
        self.seconds += time.perf_counter() - started
        return [written_id for _ticket, written_id, *_ in sorted(written)]


def take_a_step(claimed, position, commits):
    request = StepRequest(step_id=f"s{position}", tool="step", payload={"wait": 0})
    taken = [new_step(run, position, request) for run in claimed]
    for step in taken:
        steps.begin_call(step)
        attempts.begin(step.run, step, seconds=60, writer=commits.add)
    for step, step_id in zip(taken, commits.commit(), strict=True):
        step.pk = step_id
        step.result = time.time()
        steps.accept(step)
        attempts.record_receipt(step.run, step, Receipt(Outcome.ACCEPTED), writer=commits.add)
    assert len(commits.commit()) == len(taken)


def rate(nixie, count):
    """Steps a second. The workers are stopped meanwhile."""
    nixie.submit(count)
    with own_connection() as database:
        database.execute(BY_INDEX)
        commits = Commits(database)
        while claimed := commits.claim():
            for position in range(3):
                take_a_step(claimed, position, commits)
            for run in claimed:
                runs.finish(run, idle_seconds=0, writer=commits.add)
            commits.commit()
    return 3 * count / commits.seconds
