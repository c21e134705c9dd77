"""Settings for the processes that tests start: the scheduler's periods are cut short.

The installed command's tests, the fault campaign and the benchmarks keep the real periods.
"""

import gc
import sys
from dataclasses import replace

from django.apps import AppConfig

gc.set_threshold(50_000)  # most of such a process's life is imports, which leave no garbage

from tests.settings import *  # noqa: E402, F403
from tests.settings import INSTALLED_APPS  # noqa: E402

TIMES_FASTER = 5
SHORTEST_PERIOD = 0.5

if "scheduler" in sys.argv:
    INSTALLED_APPS = [*INSTALLED_APPS, "tests.hurried.ShortPeriods"]


class ShortPeriods(AppConfig):
    name = "tests"

    def ready(self):
        from dashboard.worker import jobs

        for table in (jobs.FOR_WORKERS, jobs.FOR_THE_SCHEDULER):
            for name, job in table.items():
                table[name] = replace(job, every=max(job.every / TIMES_FASTER, SHORTEST_PERIOD))
