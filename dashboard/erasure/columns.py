"""What an erasure does to each column that can hold text. A test fails if one is missing."""

from dataclasses import dataclass
from typing import Any

from axes.models import AccessAttempt, AccessFailureLog, AccessLog
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session
from django.db.models import Model

from dashboard.models import (
    Alert,
    CauseRollup,
    CostWatermark,
    Delivery,
    PromptRollup,
    Report,
    Rollup,
    Schedule,
    SentForm,
    Token,
    User,
)
from deadletters.models import (
    AuditEntry,
    Batch,
    BatchItem,
    Cause,
    Drain,
    Letter,
    ModelCall,
    Note,
    QueueMessage,
    Rule,
    TaskProgress,
)
from evidence.models import (
    Approval,
    Attempt,
    Divergence,
    Event,
    Heartbeat,
    Provider,
    RemovedRun,
    Run,
    ServingAgent,
    Signal,
    Step,
)


@dataclass(frozen=True, eq=False)
class Table:
    """A model's columns by what becomes of them. Each kind is a string of column names."""

    model: type[Model]
    content: str = ""  # goes whole where it is the person's, and is searched elsewhere
    ids: str = ""  # one that holds the person gets a stand-in, the same in every table
    searched: str = ""  # loses only the person's own text
    settings: str = ""  # names of staff, workflows and tools: searched and reported, but kept
    codes: str = ""  # Nixie's own words and hashes, which hold no personal text

    run: str = ""  # the path to the run that a row is part of
    step: str = ""  # likewise to its step

    @property
    def erased(self) -> list[str]:
        """The columns that an erasure may change."""
        return f"{self.content} {self.ids} {self.searched}".split()

    @property
    def rows(self) -> Any:
        """All of its rows."""
        return self.model._base_manager.order_by()


RUNS = Table(
    Run,
    run="pk",
    content="subject input result addresses metadata_pairs stopping",
    ids="run_id task_id",
    searched="holder",
    settings="workflow version source lane sensitive_tools",
    codes="request_hash status erased",
)

# What a run has done and may yet do. None of it changes while the run is open.
OF_RUNS = [
    RUNS,
    Table(
        Step,
        run="run",
        step="pk",
        content="intent rationale payload addresses result refusal",
        ids="step_id idempotency_key provider_message_id call_id",
        searched="prompt_version model tool declared",
        settings="provider",
        codes="effect fingerprint status",
    ),
    Table(
        Attempt,
        run="step__run",
        step="step",
        content="message reply detail",
        ids="provider_message_id",
        searched="code",
        codes="outcome",
    ),
    Table(
        Event,
        run="step__run",
        step="step",
        content="message result",
        ids="external_id provider_message_id",
        settings="source",
        codes="kind outcome",
    ),
    Table(
        Approval,
        run="step__run",
        step="step",
        content="reason",
        settings="answered_by workflow source",
        codes="payload_hash status",
    ),
    Table(
        ModelCall,
        run="run",
        searched="tool model prompt_version",
        settings="workflow provider",
        codes="outcome",
    ),
    Table(QueueMessage, run="run", ids="copy_of", codes="group"),
    Table(Signal, run="run", content="data", ids="signal_id name", settings="sender"),
    Table(
        Divergence,
        run="run",
        step="step",
        content="payload",
        searched="tool",
        codes="verdict asked_as",
    ),
    Table(
        Letter,
        run="run",
        step="step",
        content="error_message traceback difference compensation_error effect_trace",
        ids="differs_at keepable completed_steps last_checkpoint",
        searched="error_code payload_problem",
        settings="claimed_by",
        codes="status reason stage",
    ),
    Table(
        BatchItem,
        run="letter__run",
        content="blocker refusal",
        ids="verdicts",
        codes="plan_hash state",
    ),
]

NOTES = Table(Note, content="text", settings="author")
TASKS = Table(TaskProgress, ids="trace", searched="record", codes="id status holder message_id key")
CAUSES = Table(
    Cause,
    content="pattern",
    searched="tool error_code ticket",
    settings="claimed_by owner workflow source provider",
    codes="fingerprint reason",
)
BATCHES = Table(
    Batch,
    content="scope options totals reason",
    searched="halt_reason",
    settings="owner approved_by work",
    codes="action status ending",
)

_SIGN_IN = "username ip_address user_agent http_accept path_info"  # of staff

# What stands beside runs, or is shared by many.
SHARED = [
    NOTES,
    CAUSES,
    BATCHES,
    Table(Alert, searched="title text path", settings="key runbooks team"),
    Table(Delivery, searched="recipients title text error refused", codes="kind channel team"),
    Table(Report, ids="facts", searched="name", settings="workflow provider teams", codes="zone"),
    Table(Rollup, ids="waits", settings="workflow source provider line", codes="measure"),
    Table(PromptRollup, settings="workflow provider model prompt_version", codes="outcome"),
    Table(CauseRollup, settings="workflow provider"),
    Table(CostWatermark, codes="prices"),
    Table(Drain, searched="errors", settings="source"),
    TASKS,
    Table(SentForm, searched="location messages", codes="fingerprint"),
    Table(LogEntry, searched="object_id object_repr change_message"),
    Table(
        Rule,
        settings="name workflow tool provider error_code teams",
        codes="reason condition action",
    ),
    Table(Schedule, settings="name workflow provider recipients teams", codes="cron zone"),
    Table(User, settings="username teams sso_issuer sso_subject sso_groups", codes="password role"),
    Table(Token, settings="name teams", codes="role digest"),
    Table(AccessAttempt, settings=f"{_SIGN_IN} get_data post_data"),
    Table(AccessFailureLog, settings=_SIGN_IN),
    Table(AccessLog, settings=_SIGN_IN, codes="session_hash"),
    Table(Provider, settings="name"),
    Table(Heartbeat, settings="name tools workflows knows", codes="role"),
    Table(ServingAgent, settings="name workflow"),
]

# `erasing` has a way of its own for each of these.
AUDIT = Table(
    AuditEntry,
    content="reason",
    ids="run_id detail",
    searched="target",
    settings="actor via teams workflow source",
    codes="action hash salt first_digest",
)
REMOVED = Table(RemovedRun, ids="run_id")
SESSIONS = Table(Session, searched="session_data", codes="session_key")

ALL = [*OF_RUNS, *SHARED, AUDIT, REMOVED, SESSIONS]
