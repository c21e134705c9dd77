"""Follows docs/tutorial.md: its files are saved, its commands typed, and their output compared.

Three things differ from a reader's session. The installation is the one that NIXIE_UNDER_TEST
names, or else this one; the port is a free one; and the database is the tests', which is migrated.
"""

import os
import re
import sys
from contextlib import closing
from html import unescape
from pathlib import Path

import httpx
import pexpect
import pytest

from dashboard.runtime.web import free_port
from tests.docs.blocks import ROOT
from tests.stack import clean_environment, current_database_url
from tests.support import PASSWORD, status_of, until

pytestmark = pytest.mark.installed
PROMPT = "ready> "


class Terminal:
    def __init__(self, folder, env):
        place = {"cwd": folder, "env": env | {"PS1": PROMPT}}
        arguments = ["--norc", "--noediting"]
        self.shell = pexpect.spawn(
            "bash", arguments, **place, echo=False, encoding="utf-8", timeout=120
        )
        self.shell.expect_exact(PROMPT)

    def run(self, commands):
        """What they print. Each must succeed."""
        printed = ""
        for command in commands.splitlines():
            self.shell.sendline(command)
            printed += self._until_the_prompt()
            self.shell.sendline("echo $?")
            assert self._until_the_prompt() == "0\n", printed
        return printed

    def start(self, command, *, prints):
        self.shell.sendline(command.strip())
        assert self.shell.expect_exact([prints.strip(), PROMPT]) == 0, self.shell.before

    def interrupt(self):
        self.shell.sendintr()
        assert "Traceback" not in self._until_the_prompt()

    def close(self):
        self.shell.close()

    def _until_the_prompt(self):
        while self.shell.expect_exact([PROMPT, "Password: ", "Once more: "]):
            self.shell.sendline(PASSWORD)
        return self.shell.before.replace("\r\n", "\n")


class Tutorial:
    """Gives out the page's blocks in their order."""

    def __init__(self, port):
        self.text = (ROOT / "docs/tutorial.md").read_text().replace(":8000", f":{port}")
        self.left = re.findall(r"^```(\w+)\n(.*?)^```", self.text, re.M | re.S)
        self.file_names = re.findall(r"Save this as\s`(.+?)`", self.text)

    def next(self, language):
        its_language, block = self.left.pop(0)
        assert its_language == language, block
        return block

    def save_a_file(self, folder):
        (folder / self.file_names.pop(0)).write_text(self.next("python"))

    def compare_output(self, terminal):
        assert terminal.run(self.next("sh")) == self.next("text")


@pytest.fixture
def environment(db, tmp_path):
    """With `tmp_path` as both the clone and the reader's home."""
    env = clean_environment() | {"HOME": str(tmp_path), "VIRTUAL_ENV_DISABLE_PROMPT": "1"}
    env |= {"DATABASE_URL": current_database_url(), "NIXIE_HOME": str(tmp_path / "nixie")}
    if installed := os.environ.get("NIXIE_UNDER_TEST"):
        (tmp_path / ".venv").symlink_to(Path(installed).parents[1])
        return env
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return env | {"PYTHONPATH": f"{ROOT}:{ROOT / 'client'}"}


def test_the_tutorial_ends_with_a_settled_letter_and_one_charge(environment, tmp_path):
    port = free_port()
    tutorial = Tutorial(port)
    folder = tmp_path / "nixie-tutorial"
    with (
        closing(Terminal(tmp_path, environment)) as first,
        closing(Terminal(tmp_path, environment)) as second,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", follow_redirects=True, trust_env=False, timeout=60
        ) as browser,
    ):
        assert "pip install . ./client" in tutorial.next("sh")
        first.start(f"{tutorial.next('sh').strip()} --port {port}", prints=tutorial.next("text"))
        second.run(tutorial.next("sh"))  # the account
        second.run(tutorial.next("sh"))  # the token
        tutorial.save_a_file(folder)
        tutorial.save_a_file(folder)
        for _ in range(5):  # two runs for each customer, and a look at the ledger
            tutorial.compare_output(second)

        inbox = sign_in(browser)
        assert "renewal-ben" in inbox.text
        letter = browser.get(re.search(r"/dead-letters/\d+/", inbox.text)[0])
        key = (folder / "ledger.txt").read_text().split()[-1]
        assert key in letter.text
        submit(browser, f"{letter.url.path}resolve/", outcome="accepted", reason="In the ledger")

        tutorial.save_a_file(folder)
        second.start(tutorial.next("sh"), prints=tutorial.next("text"))
        until(lambda: status_of("renewal-ben") == "succeeded")
        second.interrupt()
        tutorial.compare_output(second)
        shown = words_of(inbox) + words_of(letter) + words_of(browser.get(letter.url))
        first.interrupt()

    assert not tutorial.left
    for label in re.findall(r"\*\*(.+?)\*\*", tutorial.text):
        assert label in shown


def sign_in(browser):
    browser.get("/dead-letters/")
    submit(browser, "/accounts/login/", username="ana", password=PASSWORD)
    return browser.get("/dead-letters/")


def submit(browser, path, **form):
    form["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
    browser.post(path, data=form).raise_for_status()


def words_of(page):
    return " ".join(unescape(page.text).split())
