"""`nixie demo`: Nixie with made-up agents, customers and providers."""

import os
import secrets
from importlib.resources import files as package_files
from string import Template

from dashboard.access import accounts
from dashboard.demo.seed import seed
from dashboard.management.commands import up
from dashboard.models import Rollup, Token, User
from dashboard.runtime import files, home, web
from evidence.config import config_path

ACCOUNTS = {"demo": "admin", "colleague": "operator"}


class Command(up.Command):
    """`nixie up`, with a configuration of its own and two more parts."""

    help = "Everything, with sample agents and stand-in providers, in a home of its own."
    stopped_last = ["standins"]

    def configure(self) -> None:
        """Choose the stand-ins' ports and secrets, and write a nixie.toml that names them."""
        smtp = web.free_port()
        http = web.free_port()
        os.environ.update(
            DEMO_SMTP_PORT=str(smtp),
            DEMO_HTTP_PORT=str(http),
            DEMO_TOKEN=secrets.token_hex(16),
            DEMO_SECRET=f"whsec_{secrets.token_hex(16)}",
            no_proxy="127.0.0.1",
        )
        text = Template((package_files("dashboard.demo") / "nixie.toml").read_text())
        places = {"smtp": f"smtp://127.0.0.1:{smtp}", "http": f"http://127.0.0.1:{http}"}
        places["site"] = os.environ["NIXIE_URL"]
        config_path().write_text(text.substitute(places))
        super().configure()

    def prepare(self) -> list[str]:
        """Make the accounts and the first data, unless an earlier start did."""
        password = files.secret(home.path() / "password", size=9)
        for name, role in ACCOUNTS.items():
            if not User.objects.filter(username=name).exists():
                actor = accounts.COMMAND_LINE
                accounts.add_user(actor=actor, name=name, role=role, password=password)
        if not Rollup.objects.exists():
            seed()
        os.environ["DEMO_AGENT_TOKEN"] = _new_agent_token()
        return [f"Sign in as {' or '.join(ACCOUNTS)} with the password {password}"]

    def parts(self, host: str, port: int) -> list[list[str]]:
        """The usual processes, the stand-ins, and the guarded agent."""
        return [
            ["standins"],
            *super().parts(host, port),
            ["helpdesk", web.local_url(host, port)],
        ]


def _new_agent_token() -> str:
    """A token's secret cannot be read again, so each start replaces the last one's."""
    actor = accounts.COMMAND_LINE
    for earlier in Token.objects.filter(name="helpdesk", revoked_at=None):
        accounts.revoke_token(actor=actor, token=earlier)
    return accounts.add_token(actor=actor, token=Token(name="helpdesk", role="agent"))
