"""`make pictures`: retakes docs/images from a new demo, and from the tutorial's agent."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from dashboard.runtime.web import free_port
from tests.docs.blocks import ROOT, blocks
from tests.stack import NIXIE, clean_environment

DESK = {"width": 1200, "height": 840}
PHONE = {"width": 375, "height": 720}
MARGIN = 12  # pixels around a part of a page
PATIENCE = 180  # seconds
PASSWORD = "only-for-pictures"
Environment = dict[str, str]


@contextmanager
def running(command: str) -> Iterator[Environment]:
    """`nixie up` or `nixie demo` in a new home. Yields the variables that lead to it."""
    with tempfile.TemporaryDirectory(prefix="nixie-pictures-", dir="/tmp") as home:
        os.chmod(home, 0o711)  # under root, PostgreSQL runs as another user
        port = free_port()
        env = clean_environment() | {"NIXIE_HOME": home, "NIXIE_URL": f"http://127.0.0.1:{port}"}
        arguments = [*NIXIE, command, f"--port={port}"]
        with subprocess.Popen(arguments, cwd=home, env=env, stdout=subprocess.PIPE) as nixie:
            try:
                assert any(b"Nixie is running" in line for line in nixie.stdout)
                yield env
            finally:
                nixie.terminate()
                nixie.communicate()


def sign_in(page: Page, env: Environment, name: str, password: str) -> None:
    page.goto(env["NIXIE_URL"])
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")


def go_to(page: Page, section: str) -> None:
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=section).click()


def press(page: Page, button: str) -> None:
    page.get_by_role("button", name=button, exact=True).click()


def open_letter(page: Page, error: str) -> None:
    """Open the newest letter with this error, as soon as there is one."""
    go_to(page, "Letters")
    page.get_by_role("searchbox").fill(error)
    press(page, "Search")
    page.wait_for_url(lambda url: "q=" in url)
    page.locator("#letters .open").first.click()


def save(page: Page, name: str, part: str = "", down_to: str = "") -> None:
    """Save the window, or the element `part`. The picture may reach down to another element."""
    page.wait_for_load_state()
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    clip = {"x": 0, "y": 0} | page.viewport_size
    if part:
        box = page.locator(part).bounding_box()
        clip = {
            "x": box["x"] - MARGIN,
            "y": box["y"] - MARGIN,
            "width": box["width"] + 2 * MARGIN,
            "height": box["height"] + 2 * MARGIN,
        }
    if down_to:
        last = page.locator(down_to).first.bounding_box()
        clip["height"] = last["y"] + last["height"] + MARGIN - clip["y"]
    picture = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    small = picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1)  # 256 colours
    small.save(ROOT / "docs/images" / f"{name}.png", optimize=True)


def take_the_tutorial(page: Page, env: Environment) -> None:
    def run(*command: str, typed: str = "") -> str:
        place = {"cwd": env["NIXIE_HOME"], "env": env}
        return subprocess.check_output(command, input=typed, text=True, **place).strip()

    run(*NIXIE, "user", "add", "ana", "--role=admin", "--password-stdin", typed=PASSWORD)
    env["NIXIE_TOKEN"] = run(*NIXIE, "token", "add", "shop", "--role=agent")
    payments, agent, _ = blocks("docs/tutorial.md", "python")
    Path(env["NIXIE_HOME"], "payments.py").write_text(payments)
    run(sys.executable, "-c", agent, "ben")
    sign_in(page, env, "ana", PASSWORD)
    open_letter(page, "renewal-ben")
    save(page, "tutorial-letter", "#identity", down_to=".next")


def take_the_desk(page: Page) -> None:
    expect(page.locator("#to-approvals b")).to_have_text("2")
    open_letter(page, "concierge")  # the last of the demo's failures to arrive
    go_to(page, "Overview")
    save(page, "overview", "#headline", down_to="#figures")
    go_to(page, "Letters")
    save(page, "inbox")
    go_to(page, "Approvals")
    page.locator(".asked", has_text="offer for").get_by_role("link", name="Review").click()
    save(page, "approval", "#identity", down_to="#call")


def take_letters(page: Page) -> None:
    open_letter(page, "no readable reply")
    save(page, "letter")
    page.get_by_label("Yes, the provider has it").check()
    page.get_by_role("form", name="Resolve").get_by_label("Reason").fill("It is in the mail log")
    save(page, "doubt", ".next")

    open_letter(page, "mailbox is full")
    page.set_viewport_size(PHONE)
    save(page, "phone", down_to="#advice")
    page.set_viewport_size(DESK)

    open_letter(page, "Greylisted")
    save(page, "replay", ".next")
    page.locator("#identity").get_by_role("link", name="@example.com").click()
    save(page, "customer", "main > h1", down_to="main > :last-child")


def take_an_outage(page: Page) -> None:
    go_to(page, "Stand-ins")
    press(page, "Start a mail outage")
    go_to(page, "Letters")
    page.locator(".causes li", has_text="mail is down").first.wait_for()
    page.wait_for_timeout(10_000)  # for the letters to pile up
    go_to(page, "Stand-ins")
    press(page, "End the outage")
    go_to(page, "Providers")
    expect(page.get_by_role("region", name="mail", exact=True)).to_contain_text("Working")
    go_to(page, "Letters")
    page.locator(".causes li", has_text="mail is down").first.get_by_role("link").click()
    press(page, "Replay…")
    save(page, "batch", "#identity", down_to=".next")


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("There is no chromium on PATH.")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-lcd-text"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(viewport=DESK, timezone_id="UTC")
        page.set_default_timeout(PATIENCE * 1000)
        with running("up") as env:
            take_the_tutorial(page, env)
        with running("demo") as env:
            password = Path(env["NIXIE_HOME"], "demo/password").read_text().strip()
            sign_in(page, env, "demo", password)
            take_the_desk(page)
            take_letters(page)
            take_an_outage(page)


if __name__ == "__main__":
    main()
