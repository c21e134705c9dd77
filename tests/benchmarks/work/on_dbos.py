import os
import sys
import time

from dbos import DBOS


@DBOS.step()
def step():
    return time.time()


@DBOS.workflow(name="work")
def work():
    return min(step() for _ in range(3))


@DBOS.workflow(name="timed_steps")
def timed_steps(count):
    """How many milliseconds each of so many steps took, as the workflow saw it."""
    taken = []
    for _ in range(count):
        started = time.perf_counter()
        step()
        taken.append(1000 * (time.perf_counter() - started))
    return taken


if __name__ == "__main__":
    tuned = {"max_executor_threads": 8, "executor_id": str(os.getpid()), "log_level": "ERROR"}
    DBOS(config={"name": "bench", "system_database_url": os.environ["PEER_URL"], **tuned})
    DBOS.launch()
    DBOS.register_queue("work", worker_concurrency=100, polling_interval_sec=0.1)
    print("ready", flush=True)
    sys.stdin.read()
