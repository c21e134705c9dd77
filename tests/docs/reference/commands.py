"""The commands and their flags, from their parsers. argparse has no public way to list them."""

from argparse import SUPPRESS, _SubParsersAction

from django.core.management import BaseCommand, get_commands, load_command_class
from nixie_client.mcp_proxy import __main__ as proxy

from dashboard.management import dispatch
from tests.docs.reference.markdown import code, codes, described, sentence, table

OF_EVERY_COMMAND = {action.dest for action in BaseCommand().create_parser("", "")._actions}
LEFT_OUT = OF_EVERY_COMMAND | {"args"}  # Django's `check` takes the labels of apps


def generate():
    apps = {name: app for name, app in get_commands().items() if app == "dashboard"}
    apps |= {"demo": "dashboard.demo", "migrate": "django.core"}
    for name in sorted(apps.keys() - dispatch.UNLISTED):
        command = load_command_class(apps[name], name)
        yield f"## `nixie {name}`"
        yield described(f"nixie {name}", dispatch.SUMMARIES.get(name, command.help))
        if name != "migrate":  # its flags are Django's
            yield from _arguments(f"nixie {name}", command.create_parser("nixie", name))

    parser = proxy._parser()
    yield f"## `{parser.prog}`"
    yield f"{parser.description} It comes with the client. {parser.epilog}"
    yield from _arguments(parser.prog, parser)


def _arguments(command, parser):
    rows = []
    subcommands = []
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            subcommands += _subcommands(command, action)
        elif action.dest not in LEFT_OUT and action.help != SUPPRESS:
            rows.append([code(_usage(action)), _meaning(command, action)])
    if rows:
        yield table(["Argument", "Meaning"], rows)
    yield from subcommands


def _subcommands(command, action):
    helps = {choice.dest: choice.help for choice in action._choices_actions}
    for name, parser in action.choices.items():
        yield f"### `{command} {name}`"
        yield sentence(described(f"{command} {name}", helps.get(name)))
        yield from _arguments(f"{command} {name}", parser)


def _usage(action):
    value = action.metavar or action.dest.upper()
    if not action.option_strings:
        return f"[{value}]" if action.nargs in ("?", "*") else value
    flag = max(action.option_strings, key=len)
    return flag if action.nargs == 0 else f"{flag} {value}"


def _meaning(command, action):
    words = described(f"{command} {_usage(action)}", action.help) % vars(action)
    parts = [sentence(words)]
    if action.choices:
        parts.append(f"One of {codes(action.choices)}.")
    if action.required and action.option_strings:
        parts.append("Required.")
    if action.default and action.nargs != 0 and "default" not in words.lower():
        parts.append(f"The default is `{action.default}`.")
    return " ".join(parts)
