"""Which of the deployment's tools a team has, as the lists in `[workflows]` say."""

from collections.abc import Iterable
from typing import Any

from evidence import teams
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import Forbidden
from evidence.tools.base import Tool
from evidence.tools.sources.base import PREFIX

USUAL_TURN = "model"  # every team's adapters give their turns this name, whatever tool has it too


def within_reach() -> dict[str, Tool]:
    """By name, with the team's sources. A workflow without a list has those that no list names."""
    reach = teams.current()
    if reach is None:
        return catalog().tools
    return _tools_of(reach, with_unlisted=not all(map(has_a_list, reach.workflows)))


def has_a_list(workflow: str) -> bool:
    """Whether nixie.toml names the only tools that the workflow may use."""
    return config().tools_of(workflow) is not None


def require(workflow: str, name: str) -> None:
    """Raise Forbidden for another team's tool. The engine holds a workflow to its list."""
    if not has_a_list(workflow):
        _refuse_anothers(name)


def require_declared(name: str, declared: dict[str, Any]) -> None:
    """As `require`, for what no list binds: a model's turn, and the tool that undoes a call."""
    if declared.get("turn") and name != USUAL_TURN:
        _refuse_anothers(name)
    if undo := declared.get("compensate_with"):
        _refuse_anothers(undo)


def _refuse_anothers(name: str) -> None:
    """An agent's own tool is its own provider, so it may not take a provider's name either."""
    reach = teams.current()
    if reach is None:
        return
    own = _tools_of(reach, with_unlisted=True)
    if name in own:
        return
    others_providers = catalog().providers.keys() - {tool.provider for tool in own.values()}
    if name in catalog().tools or name in others_providers:
        raise Forbidden(f"{name!r} is not a tool of your team.")


def _tools_of(reach: teams.Reach, *, with_unlisted: bool) -> dict[str, Tool]:
    tools = catalog().tools
    names = _listed_by(reach.workflows) | {PREFIX + source for source in reach.sources}
    if with_unlisted:
        unlisted = tools.keys() - _listed_by(config().workflows)
        names |= {name for name in unlisted if not name.startswith(PREFIX)}
    return {name: tool for name, tool in tools.items() if name in names}


def _listed_by(workflows: Iterable[str]) -> set[str]:
    """With the tools that undo them."""
    names: set[str] = set()
    for workflow in workflows:
        names.update(config().tools_of(workflow) or [])
    listed = [tool for name, tool in catalog().tools.items() if name in names]
    return names | {tool.compensate_with for tool in listed if tool.compensate_with}
