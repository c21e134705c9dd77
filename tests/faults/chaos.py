"""What the campaign does to its own workers, database and broker."""

import os
import random
import signal
import threading
import time
from collections import Counter

from django.db import connection

from tests.faults.providers import TIMEOUT
from tests.support import until

# Of the messages that Celery publishes, the first and a quarter vanish, and a quarter come twice.
UNRELIABLE_BROKER = """
    CREATE SEQUENCE lost_messages; CREATE SEQUENCE doubled_messages;
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF random() < 1 / 4.0 OR NOT (SELECT is_called FROM lost_messages) THEN
            DELETE FROM pgmq.q_nixie WHERE msg_id = NEW.msg_id;
            PERFORM nextval('lost_messages');
        ELSIF random() < 1 / 3.0 THEN
            INSERT INTO pgmq.q_nixie (vt, message, headers)
            VALUES (NEW.vt, NEW.message, NEW.headers);
            PERFORM nextval('doubled_messages');
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER meddle AFTER INSERT ON pgmq.q_nixie
    FOR EACH ROW WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION meddle()
"""


class Chaos:
    def __init__(self, cluster, stack, providers, seed):
        self.done = Counter()
        self._cluster, self._stack, self._providers = cluster, stack, providers
        self._dice = random.Random(seed)
        self._workers = [stack.add("worker", wait=False) for _ in range(2)]
        for worker in self._workers:
            stack.wait_for(worker)
        with connection.cursor() as cursor:
            until(lambda: cursor.execute("SELECT to_regclass('pgmq.q_nixie')").fetchone()[0])
            cursor.execute(UNRELIABLE_BROKER)

    def strike(self, number):
        """One SIGKILL; every fifth time a freeze before it, and every tenth a database crash."""
        self._dice.shuffle(self._workers)
        victim, other = self._workers
        thaw = self._freeze(other) if number % 5 == 0 else None
        self._aim()
        self._stack.kill(victim)
        self.done["worker SIGKILLs"] += 1
        if number % 10 == 1:
            self._crash_database()
        self._workers[0] = self._stack.add("worker")
        if thaw:
            thaw.join()

    def count_messages(self):
        with connection.cursor() as cursor:
            for what in ("lost", "doubled"):
                cursor.execute(f"SELECT last_value * is_called::int FROM {what}_messages")
                self.done[f"{what} broker messages"] = cursor.fetchone()[0]

    def _aim(self):
        self._providers.mid_call.clear()
        self._providers.mid_call.wait(2)

    def _freeze(self, worker):
        """Past its lease, and half of the time past its calls' deadlines too."""
        self._aim()
        worker.send_signal(signal.SIGSTOP)
        self.done["workers frozen past the lease"] += 1
        thaw = threading.Timer(
            self._dice.choice([3, TIMEOUT + 4]), worker.send_signal, [signal.SIGCONT]
        )
        thaw.start()
        return thaw

    def _crash_database(self):
        self._aim()
        crash_database(self._cluster, seconds=self._dice.uniform(0, 1))
        self.done["immediate PostgreSQL restarts"] += 1


def crash_database(cluster, *, seconds):
    """End it without a checkpoint, and start it again after that time."""
    pid_file = cluster.data / "postmaster.pid"
    os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)  # pg_ctl's "immediate"
    until(lambda: not pid_file.exists())
    time.sleep(seconds)
    cluster.ensure_running()
    connection.close()
