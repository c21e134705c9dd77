"""How `evidence` tells the apps above it what happened."""

from django.dispatch import Signal

# Sent inside the transaction of the change, with the run's row locked.
run_stopped = Signal()  # run, failure
run_compensated = Signal()  # run
evidence_arrived = Signal()  # run, event, resume: proof settled a step, or contradicts a person

# Sent after the commit. Losing it costs a delay and nothing else: workers also poll.
work_due = Signal()
