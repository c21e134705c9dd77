"""The `nixie` command: Django's manage.py, with the database at hand and errors in one line."""

import signal
import sys
from importlib.metadata import version

from dashboard.runtime import parts, supervisor
from dashboard.runtime.supervisor import STOP_SIGNALS
from evidence.errors import ConfigError, Refusal


def _interrupt(*_: object) -> None:
    """Unwind once. A second signal would cut short the stopping of the database."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _interrupt_on_stop_signals() -> None:
    for number in STOP_SIGNALS:
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, _interrupt)


def _one_line(problem: object) -> str:
    return " ".join(str(problem).split())


def _run_command(arguments: list[str]) -> None:
    from dashboard.management import dispatch  # it loads Django, which the supervisor does without

    if arguments[:1] == ["demo"] or arguments[:2] == ["help", "demo"]:
        from dashboard.demo import enter

        enter()
    dispatch.run()


def main() -> None:
    """Run the command that the arguments name."""
    arguments = sys.argv[1:]
    if arguments in (["--version"], ["version"]):
        print(version("nixie-ops"))
        return
    try:
        _interrupt_on_stop_signals()
        parts.follow_parent()
        if plan := supervisor.plan_handed_over():
            supervisor.carry_out(plan)
        else:
            _run_command(arguments)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except ConfigError as error:
        sys.exit("\n".join(f"nixie: {_one_line(problem)}" for problem in error.args))
    except (Refusal, OSError) as error:
        sys.exit(f"nixie: {_one_line(error)}")
