"""Which of the deployment's tools a team has, as the lists in `[workflows]` say."""

from collections.abc import Iterable

from evidence import teams
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import Forbidden
from evidence.tools.base import Tool
from evidence.tools.sources.base import PREFIX


def within_reach() -> dict[str, Tool]:
    """By name, with the team's sources. A workflow without a list has those that no list names."""
    tools = catalog().tools
    reach = teams.current()
    if reach is None:
        return tools
    names = _listed_by(reach.workflows) | {PREFIX + source for source in reach.sources}
    if not all(map(has_a_list, reach.workflows)):
        unlisted = tools.keys() - _listed_by(config().workflows)
        names |= {name for name in unlisted if not name.startswith(PREFIX)}
    return {name: tool for name, tool in tools.items() if name in names}


def has_a_list(workflow: str) -> bool:
    """Whether nixie.toml names the only tools that the workflow may use."""
    scope = config().workflows.get(workflow)
    return scope is not None and scope.tools is not None


def require(workflow: str, name: str) -> None:
    """Raise Forbidden for a tool that is not the team's. The engine holds a workflow to its list.

    A tool that an agent declares is its own provider, so it may not take another's name either."""
    if teams.current() is None or has_a_list(workflow):
        return
    own = within_reach()
    if name in own:
        return
    others_providers = catalog().providers.keys() - {tool.provider for tool in own.values()}
    if name in catalog().tools or name in others_providers:
        raise Forbidden(f"{name!r} is not a tool of your team.")


def _listed_by(workflows: Iterable[str]) -> set[str]:
    """With the tools that undo them."""
    names: set[str] = set()
    for workflow in filter(has_a_list, workflows):
        names.update(config().workflows[workflow].tools or [])
    listed = [tool for name, tool in catalog().tools.items() if name in names]
    return names | {tool.compensate_with for tool in listed if tool.compensate_with}
