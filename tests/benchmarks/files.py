"""Imports files of two sizes, and exports and removes their letters: the time and the memory."""

from tests.deployment import HOME, deployed  # isort: skip

import json
import os
import subprocess
import time

from tests.stack import NIXIE

EXPORT = (
    "from deadletters import exports as e; sum(map(len, e.letters(Letter.objects.all(), 'jsonl')))"
)


def record(number, name):
    trace = {"completedSteps": ["draft", "charge"], "unknownSteps": ["mail"] * (number % 50 == 0)}
    failure = {"errorCode": f"E{number % 20}", "errorMessage": f"Order {number} was refused"}
    return {
        "taskId": f"{name}-{number}",
        "originalPayload": {
            "order": number,
            "to": f"c{number}@example.com",
            "body": "Hello. " * 30,
        },
        "failureReason": failure,
        "executionTrace": trace,
        "enqueuedAt": "2026-10-30T16:30:00Z",
        "status": "discarded" if number % 2 else "pending_review",
    }


def measure(stack, title, *arguments):
    started = time.monotonic()
    process = subprocess.Popen(
        [*NIXIE, *arguments], env=stack.env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"  {title:<10}{time.monotonic() - started:5.0f} s {usage.ru_maxrss / 1024:5.0f} MB")


if __name__ == "__main__":
    with deployed() as (_, stack):
        (HOME / "nixie.toml").write_text("retention.runs = 0.001")
        for size in (10_000, 100_000):
            with open(file := HOME / f"{size}.jsonl", "w") as lines:
                lines.writelines(json.dumps(record(number, size)) + "\n" for number in range(size))
            print(f"{size:,} records")
            measure(stack, "import", "import", str(file))
            measure(stack, "export", "shell", "-c", EXPORT)
            measure(stack, "retention", "retention")
