"""Open letters whose errors are all different: what the scheduler's passes cost."""

from tests.deployment import deployed  # isort: skip

import argparse
import resource
import time
from datetime import timedelta

import time_machine
from django.utils import timezone

from dashboard.measures import rollups
from dashboard.models import Rollup
from dashboard.notices import alerts
from deadletters.models import Cause, Letter
from evidence.models import Run
from tests.benchmarks.history import insert, sql


def generate(causes):
    numbers = f"generate_series(1, {causes}) n"
    lately = "now() - interval '1 minute'"
    common = {"id": "n", "workflow": "'shop'"}
    insert(Run, numbers, **common, run_id="n", status="'dead'", ended_at=lately)
    insert(Cause, numbers, **common, fingerprint="n", reason="'rejected'", pattern="md5(n::text)")
    insert(Letter, numbers, id="n", run_id="n", cause_id="n", arrived_at=lately)
    sql("VACUUM ANALYZE")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(title, job):
    before = peak_megabytes()
    started = time.monotonic()
    job()
    print(
        f"{title:<22}{time.monotonic() - started:6.2f} s {peak_megabytes() - before:5.0f} MB more"
    )


def main(causes):
    with deployed():
        generate(causes)
        measure("The first alert pass", alerts.watch)
        measure("A later one", alerts.watch)
        measure("The first rollup", rollups.roll_up)
        before = Rollup.objects.count()
        with time_machine.travel(timezone.now() + timedelta(minutes=1)):
            measure("One a minute later", rollups.roll_up)
        print(f"Rollup rows: {before} at first, and {Rollup.objects.count() - before} a minute")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--causes", type=int, default=200_000)
    main(**vars(parser.parse_args()))
