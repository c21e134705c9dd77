import time

from evidence import tool, workflow


@tool("step", effect="once")
def step(payload: dict) -> float:
    called = time.time()
    if payload["wait"]:
        time.sleep(payload["wait"])
    return called


@workflow("work")
def work(run, given):
    for number in range(given["steps"]):
        run.step(f"s{number}", "step", {"wait": given["wait"]})


@tool("refund", approve=True, provider="step")  # a second provider would get a share of the slots
def refund(payload: dict) -> None:
    pass


@workflow("wait")
def wait(run, kind):
    if kind == "sleep":
        run.sleep("nap", 86400)
    elif kind == "signal":
        run.wait_for("reply", "reply")
    else:
        run.step("refund", "refund", {})
