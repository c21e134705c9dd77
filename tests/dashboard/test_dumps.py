"""`dumpdata`, then `loaddata` into an empty database."""

import json

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import IntegrityError

from deadletters import audit
from evidence import Rejected
from evidence.models import Run
from tests.conftest import empty_database
from tests.support import act, drain, status_of, step_of

FORMATS = ["json", "jsonl", "xml"]
APPS = ["evidence", "deadletters", "dashboard"]
VALUES = [
    None,
    True,
    "",
    "  plain\r\n",
    "null",
    "12",
    '{"looks": "like JSON"}',
    2**80 + 1,
    1.0,
    -0.0,
    0.1 + 0.2,
    1e-320,
    "\x00 \ud800 é \u2028 <&>",
    {},
    [],
    {"z": 1, "a": [None, 1.0, "2", {"\x00": "\udfff"}], "m": False},
]


@pytest.fixture(params=FORMATS)
def dump(request, tmp_path):
    return str(tmp_path / f"dump.{request.param}")


def dump_and_load(path):
    call_command("dumpdata", *APPS, format=path.rpartition(".")[2], output=path, verbosity=0)
    empty_database()
    call_command("loaddata", path, verbosity=0)


def every_row():
    models = [model for app in APPS for model in apps.get_app_config(app).get_models()]
    return {model: list(model.objects.order_by("pk").values()) for model in models}


def test_json_columns_come_back_value_for_value(world, dump):
    for number, value in enumerate(VALUES):
        world.start(f"r{number}", "mail")
        Run.objects.filter(run_id=f"r{number}").update(input=value)
    dump_and_load(dump)
    loaded = Run.objects.order_by("pk").values_list("input", flat=True)
    # As text, since == sees neither the order of keys nor that 1.0 has become 1.
    assert json.dumps(list(loaded)) == json.dumps(VALUES)


def test_the_audit_chain_verifies_and_the_work_goes_on(world, dump):
    world.fail("r", "charge", "mail", how=Rejected("no"))
    world.fail("a", "mail", how=Rejected("no"))
    world.fail("b", "mail", how=Rejected("no"))
    act("discard", "a", reason="Two lines,\r\nas a browser sends them.")
    act("discard", "b")
    rows = every_row()
    chain = audit.verify()
    reference = step_of("r", "mail").reference

    dump_and_load(dump)

    assert chain.entries >= 2
    assert audit.verify(chain.head) == audit.Verification(chain.entries, chain.head)
    assert step_of("r", "mail").reference == reference
    assert every_row() == rows
    act("replay", "r")
    drain()
    assert status_of("r") == "succeeded"
    assert audit.verify().problem == ""


def test_loading_again_overwrites_no_audit_entry(world, dump):
    world.fail("r", "mail", how=Rejected("no"))
    act("discard", "r")
    dump_and_load(dump)
    world.fail("later", "mail", how=Rejected("no"))
    act("discard", "later")
    rows = every_row()
    with pytest.raises(IntegrityError, match="AuditEntry"):
        call_command("loaddata", dump, verbosity=0)
    assert every_row() == rows


@pytest.mark.parametrize("text", ["12", "not JSON"])
def test_validating_a_row_leaves_a_string_a_string(text):
    assert Run._meta.get_field("input").clean(text, Run()) == text
