import os
import sys
import tomllib
from contextlib import ExitStack

import pytest

from tests.frameworks.forks import ROOT, Forks
from tests.frameworks.ledger import Ledger
from tests.frameworks.model import Model
from tests.frameworks.trials import Trials

LEASE = 4  # seconds


@pytest.fixture
def trials(stack, api, configure, subtests):
    """`trials(*modules)` starts Nixie, and a parent for agents that has imported these."""
    configure(f"[engine]\nagent_lease = {LEASE}")
    with ExitStack() as running:

        def start(*modules):
            model = running.enter_context(Model())
            ledger = running.enter_context(Ledger())
            env = {
                "NIXIE_URL": stack.url,
                "NIXIE_TOKEN": api("agent").token,
                "NIXIE_SPOOL": str(stack.folder / "spool"),
                "OPENAI_BASE_URL": model.base_url,
                "LEDGER_URL": ledger.url,
                "SSL_CERT_FILE": "",  # nothing uses TLS, and each fork would load the certificates
                "SSL_CERT_DIR": str(stack.folder),
            }
            env["PATH"] = os.pathsep.join([str(_scripts(stack.folder)), os.environ["PATH"]])
            names = [f"tests.frameworks.{module}" for module in modules]
            forks = running.enter_context(Forks(names, stack.folder, env))
            running.callback(lambda: print(forks.log()))
            stack.start(parts=["web", "worker"])
            return Trials(forks, model, ledger, subtests)

        yield start


def _scripts(folder):
    """A folder with the client's commands, as pip would make them."""
    project = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
    for name, entry in project["scripts"].items():
        module, function = entry.split(":")
        path = f"import sys; sys.path.insert(0, {str(ROOT / 'client')!r})"
        call = f"from {module} import {function}; sys.exit({function}())"
        (folder / name).write_text(f"#!{sys.executable}\n{path}\n{call}\n")
        (folder / name).chmod(0o755)
    return folder
