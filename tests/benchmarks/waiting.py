"""The engine's rate and the overview's time, without and with very many runs that wait."""

from tests.deployment import deployed  # isort: skip

import argparse
import gc
import time
from statistics import median

from django.db import connection
from django.test import Client

from dashboard.models import User
from evidence.models import Approval, Run, Step
from tests.benchmarks.contenders import Nixie
from tests.benchmarks.engine import rate
from tests.support import until

ROUNDS = 7


def copies(model, count, *, where, **changed):
    """Copy the rows, with these SQL expressions of `n` in place of some columns."""
    columns = [field.column for field in model._meta.fields]
    values = [changed.get(column, column) for column in columns]
    table = model._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)}"
            f" FROM {table}, generate_series(1, {count}) n WHERE {where}"
        )


def multiply(count):
    """Each run that the workers have parked stands for so many. Their ids are below zero."""
    new = "-({} * 1000000 + n)".format
    copies(Run, count, where="workflow = 'wait'", id=new("id"), run_id="run_id || n")
    key = "idempotency_key || n"
    copies(Step, count, where="waiting", id=new("id"), run_id=new("run_id"), idempotency_key=key)
    copies(Approval, count, where="true", id=new("id"), step_id=new("step_id"))


def remove_copies():
    with connection.cursor() as cursor:
        cursor.execute("SET session_replication_role = replica")  # no check of foreign keys
        for model in (Approval, Step, Run):
            cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE id < 0")
        cursor.execute("RESET session_replication_role")


def settle_the_database():
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")


def overview_milliseconds(browser):
    took = []
    for _ in range(40):
        started = time.perf_counter()
        assert browser.get("/").status_code == 200
        took.append(1000 * (time.perf_counter() - started))
    return median(took)


def main(waiting, runs):
    with deployed() as (_, stack):
        nixie = Nixie(stack, workers=2, concurrency=100)
        kinds = ["sleep", "signal", "approval"]
        for kind in kinds:
            nixie.submit_waiting(kind)
        until(lambda: Step.objects.filter(waiting=True).count() == len(kinds))
        browser = Client(headers={"Host": "localhost"})
        user = User.objects.create(username="ana", role="admin")
        browser.force_login(user, "django.contrib.auth.backends.ModelBackend")
        rate(nixie, 100)  # to warm up
        overview_milliseconds(browser)
        gc.freeze()  # as `nixie web` does

        def measure():
            settle_the_database()
            return overview_milliseconds(browser), rate(nixie, runs)

        rounds = []
        for _ in range(ROUNDS):
            few = measure()
            multiply(waiting // len(kinds))
            rounds.append((few, measure()))
            remove_copies()
        print(f"Medians of {ROUNDS} rounds, with {len(kinds)} waiting runs and with {waiting:,}")
        for place, title in enumerate(["Overview, milliseconds", "Steps a second"]):
            few = median(each[0][place] for each in rounds)
            many = median(each[1][place] for each in rounds)
            ratios = sorted(each[1][place] / each[0][place] for each in rounds)
            spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
            print(f"  {title:<24}{few:8.1f}{many:8.1f}  ×{median(ratios):.2f} ({spread})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=2000, help="in each round")
    main(**vars(parser.parse_args()))
