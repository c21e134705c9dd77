"""Chromium for the tests in this folder. A test fails if its page logs an error.

def test_quickly(world, page):  # `page` is signed in at `site`, which knows the world's tools
    page.goto("/dead-letters/")
    assert_presentable(page)  # from tests.browser.checks

def test_with_real_processes(stack, visit):
    page = visit(stack.start().url, "root", "admin", color_scheme="dark")
"""

import threading

import pytest
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connections
from playwright.sync_api import expect, sync_playwright

from tests.browser.checks import WIDE
from tests.servers import program

QUIET = ["background-networking", "component-update", "sync", "quic"]
PATIENCE = 45_000  # milliseconds; only a failing test waits this long


@pytest.fixture(scope="package")
def chromium(django_db_setup):
    """Not for the whole session: Playwright's event loop would disturb other tests."""
    path = program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # that loop makes this thread look async
        flags = [f"--disable-{name}" for name in QUIET]
        yield playwright.chromium.launch(executable_path=path, args=flags)
        connections.close_all()


@pytest.fixture(scope="package")
def site():
    """The address of the pages, served by this process, so with its tools and configuration."""
    server = ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler)
    server.set_app(get_wsgi_application())
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def visit(chromium, signed_in):
    """`visit(url, name, role, **options)` is a page in a new browser context with those options.

    It is signed in unless `name` is None. Clear `page.errors` of any that the test provokes.
    """
    contexts, errors = [], []

    def logged(message):
        # Chromium logs a 4xx answer, which is how Nixie refuses. It logs CSP violations too.
        refused = "status of 4" in message.text and "/static/" not in message.location["url"]
        if message.type == "error" and not refused:
            errors.append(f"{message.text} ({message.location['url']})")

    def new_page(url, name="ana", role="operator", **options):
        context = chromium.new_context(**{"base_url": url, "viewport": WIDE} | options)
        contexts.append(context)
        context.set_default_timeout(PATIENCE)
        context.on("console", logged)
        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        if name:
            session = signed_in(name, role).cookies["sessionid"].value
            context.add_cookies([{"name": "sessionid", "value": session, "url": url}])
        page = context.new_page()
        page.errors = errors
        return page

    yield new_page
    logged_by_the_test = list(errors)
    for context in contexts:
        context.close()
    assert not logged_by_the_test


@pytest.fixture
def page(site, visit):
    """The operator ana's page."""
    return visit(site)
