"""Reads and validates nixie.toml."""

import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from evidence.context.urls import UrlTemplate, WebUrl
from evidence.errors import ConfigError, Mistakes, each_problem
from evidence.sso_settings import Sso
from evidence.tools.base import YEAR, Name, Seconds
from evidence.tools.mail import MAX_RECIPIENTS, Mailbox
from evidence.tools.remote import Variable
from evidence.tools.smtp import SmtpTool

DEFAULT_AGENT_LEASE = 10
SHORTEST_FREEZE = 10
_TABLES_BY_NAME = ("tools", "workflows", "sources", "teams", "prices")


class Section(BaseModel):
    """A table of nixie.toml. A key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Engine(Section):
    """The engine's time limits."""

    lease: Seconds = Field(
        30, description="How soon another worker takes over the runs of one that has died."
    )
    abandon_after: Seconds = Field(
        3600,
        description="How long an open or a guarded run may stay idle before it becomes a letter.",
    )
    code_timeout: Seconds = Field(
        600, description="How long workflow code may take between two steps."
    )
    linger: Seconds = Field(
        60, description="How long a call or code may outlast its limit before its worker restarts."
    )
    agent_lease: Seconds | None = Field(
        None,
        description="How long a guarded agent may be silent. By default 10, or `lease` if less.",
    )

    @property
    def hold(self) -> float:
        """The seconds for which an agent holds a run after each heartbeat."""
        return self.agent_lease or min(self.lease, DEFAULT_AGENT_LEASE)

    @property
    def frozen_after(self) -> float:
        """The seconds for which a process may run no Python at all before it is ended."""
        return max(2 * self.lease, SHORTEST_FREEZE)


class Scope(Section):
    """Settings of one workflow. An empty table only makes its name known."""

    tools: list[str] | None = Field(
        None, description="The only tools that it may use. By default it may use any."
    )
    runbook: WebUrl | None = Field(None, description="The address of what to do when it fails.")


class Approvals(Section):
    """Which plans need a second operator."""

    repeats: bool = Field(False, description="Whether a plan that repeats an effect needs one.")
    sensitive: bool = Field(
        False, description="Whether a plan that touches a `sensitive` tool needs one."
    )
    larger_than: int | None = Field(
        None, ge=0, description="A batch of more letters than this needs one."
    )


class Mailer(SmtpTool):
    """The server for Nixie's own mail: alerts and reports."""

    name: Name = "mail"
    provider: Name = "mail"
    timeout: Seconds = 20


class Alerts(Section):
    """Where alerts go, and after how long they are raised."""

    mail_to: list[Mailbox] = Field(
        [],
        max_length=MAX_RECIPIENTS,
        description="The addresses that get alerts. It needs a `[mail]` table.",
    )
    apprise_env: list[Variable] = Field(
        [], description="Variables that each hold the Apprise URL of one channel."
    )
    letter_age: Seconds = Field(4 * 3600, description="How long a letter may stay open.")
    queue_age: Seconds = Field(
        1800, description="How long a step may wait in the queue with no outage to explain it."
    )
    worker_silence: Seconds = Field(60, description="How long a worker may be silent.")
    agent_wait: Seconds = Field(
        60, description="How long a run may wait for its agent to take it up."
    )
    approval_wait: Seconds = Field(900, description="How long a call may wait for approval.")


Exact = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00]*$")]


class Team(Section):
    """The work that a team's accounts and tokens reach, and where its alerts go."""

    workflows: list[Exact] = Field(
        [], description="The workflows whose runs are the team's, by their exact names."
    )
    sources: list[Exact] = Field([], description="The sources whose reported tasks are the team's.")
    mail_to: list[Mailbox] = Field(
        [], max_length=MAX_RECIPIENTS, description="Addresses that get the team's alerts."
    )
    apprise_env: list[Variable] = Field(
        [], description="Variables that each hold the URL of a channel for the team's alerts."
    )


class Retention(Section):
    """When old runs are removed, counted from a run's end. Without an age, nothing is."""

    payloads: float | None = Field(
        None,
        gt=0,
        le=100 * YEAR,
        description="Seconds after which inputs, payloads, results and replies go.",
    )
    runs: float | None = Field(
        None, gt=0, le=100 * YEAR, description="Seconds after which the run and its letters go."
    )
    archive: str | None = Field(
        None, min_length=1, description="A folder to which they are first written, as JSON Lines."
    )


Dollars = Annotated[float, Field(ge=0, le=1_000_000)]
# Named here, since asking genai-prices for them would slow every start.
ListedProvider = Literal[
    "anthropic", "aws", "azure", "cerebras", "cohere", "deepseek", "fireworks", "google", "groq",
    "mistral", "openai", "openrouter", "together", "x-ai",
]  # fmt: skip


class Price(Section):
    """What one model costs, in US dollars for a million tokens."""

    input: Dollars | None = Field(None, description="US dollars for a million input tokens.")
    output: Dollars | None = Field(None, description="The same for output, with its reasoning.")
    cache_read: Dollars | None = Field(
        None, description="The same for input that is read from a cache; by default `input`."
    )
    cache_write: Dollars | None = Field(
        None, description="The same for input that is written to a cache; by default `input`."
    )
    provider: ListedProvider | None = Field(
        None, description="In place of amounts: the provider whose list price applies."
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.provider and self.model_fields_set != {"provider"}:
            raise ValueError("takes either a provider or amounts, not both")
        if not self.provider and (self.input is None or self.output is None):
            raise ValueError("needs both input and output, or else a provider")
        return self


class Config(Section):
    """The whole of nixie.toml."""

    modules: list[str] = Field(
        [],
        description="Python modules that declare tools and workflows. They may lie beside this "
        "file.",
    )
    secret_env: list[str] = Field(
        [], description="More environment variables whose values are masked."
    )
    engine: Engine = Field(Engine(), description="The engine's time limits.")
    approvals: Approvals = Field(Approvals(), description="Which plans need a second operator.")
    tools: dict[Name, dict[str, Any]] = Field({}, description="The tools, by name.")
    workflows: dict[Name, Scope] = Field({}, description="Settings of workflows, by name.")
    sources: dict[Name, dict[str, Any]] = Field(
        {}, description="The systems that take their failed work back, by name."
    )
    mail: Mailer | None = Field(None, description="The server for Nixie's own mail.")
    alerts: Alerts = Field(Alerts(), description="Where alerts go, and when they are raised.")
    retention: Retention = Field(Retention(), description="When old runs are removed.")
    links: dict[str, UrlTemplate] = Field(
        {}, description="Links on a run's pages, by label; {name} stands for a value of the run."
    )
    teams: dict[Name, Team] = Field({}, description="The teams, by name.")
    sso: Sso | None = Field(None, description="Single sign-on through OpenID Connect.")
    prices: dict[str, Price] = Field({}, description="What models cost, by their names.")

    def tools_of(self, workflow: str) -> list[str] | None:
        """The only tools that a workflow may use, or None if it may use any."""
        scope = self.workflows.get(workflow)
        return scope.tools if scope else None

    def secret_variables(self) -> dict[str, list[str]]:
        """Those that Nixie's own channels need, by the key that names them."""
        variables = {"alerts.apprise_env": self.alerts.apprise_env}
        for name, team in self.teams.items():
            variables[f"teams.{name}.apprise_env"] = team.apprise_env
        if self.mail:
            variables["mail"] = self.mail.secret_variables()
        return variables


def config_path() -> Path:
    """The file that NIXIE_CONFIG names, or else nixie.toml in the working folder."""
    return Path(os.environ.get("NIXIE_CONFIG") or "nixie.toml")


def in_the_file(*problems: str) -> list[str]:
    """Each problem, after the file's name."""
    return [f"{config_path()}: {problem}" for problem in problems]


@cache
def config() -> Config:
    """The settings, read once. The file may be missing unless NIXIE_CONFIG names it."""
    mistakes = Mistakes()
    settings = read_config(mistakes)
    mistakes.raise_any()
    return settings


def read_config(mistakes: Mistakes) -> Config:
    """The settings without the tables that have a mistake. A file that is unreadable raises."""
    tables = _tables()
    has_mail_table = "mail" in tables
    team_names = _names_in(tables.get("teams"))  # also those of tables that have a mistake
    try:
        settings = Config.model_validate(tables)
    except ValidationError as error:
        mistakes.add(*in_the_file(*each_problem(error)))
        _drop_faulty(tables, error)
        settings = Config.model_validate(tables)
    if settings.alerts.mail_to and not has_mail_table:
        mistakes.add(*in_the_file("alerts.mail_to: needs a [mail] table that names the server"))
    for name, team in settings.teams.items():
        if team.mail_to and not has_mail_table:
            needs = "needs a [mail] table that names the server"
            mistakes.add(*in_the_file(f"teams.{name}.mail_to: {needs}"))
    if settings.sso:
        mistakes.add(*in_the_file(*settings.sso.problems(team_names)))
    return settings


def _names_in(table: Any) -> list[str]:
    return list(table) if isinstance(table, dict) else []


def _drop_faulty(tables: dict[Any, Any], error: ValidationError) -> None:
    for problem in error.errors():
        table, *inside = problem["loc"]
        if table in _TABLES_BY_NAME and inside:
            tables[table].pop(inside[0], None)
        else:
            tables.pop(table, None)


def _tables() -> dict[str, Any]:
    path = config_path()
    if not os.environ.get("NIXIE_CONFIG") and not path.exists():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None
