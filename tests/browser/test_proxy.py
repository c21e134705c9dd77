"""Under a path, behind a real nginx with TLS, from two web processes; with single sign-on."""

import re
import ssl
from uuid import uuid4

import httpx
from nixie_client import Client, effect
from playwright.sync_api import expect

from evidence import Rejected
from tests.nginx import Nginx
from tests.sso.provider import Provider
from tests.stack import Stack
from tests.support import status_of

# The cookies of another Django application on the same host.
OTHERS = {"sessionid": "x" * 32, "csrftoken": "y" * 32}
MAIL = """
[tools.news]
kind = "email_api"
backend = "postmark"
url = "http://127.0.0.1:9"
sender = "shop@example.com"
token_env = "HOOK"
webhook_secret_env = "HOOK"
"""


def test_everything_works_under_a_path(world, stack, visit, api, tmp_path, monkeypatch):
    token = api("agent").token
    monkeypatch.setenv("HOOK", "hook:a-long-secret")
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # for the mock, which has no TLS
    with (
        Stack(tmp_path) as second,
        Nginx(tmp_path, [stack.port, second.port]) as nginx,
        Provider(f"{nginx.url}/accounts/sso/callback/") as provider,
    ):
        provider.knows("s1", preferred_username="ana", groups=["admins"])
        world.setup(MAIL + provider.toml('label = "Acme"'))
        env = {"NIXIE_URL": nginx.url, "SSO_SECRET": provider.secret}
        env["AUTHLIB_INSECURE_TRANSPORT"] = ""
        env["HOOK"] = "hook:a-long-secret"
        second.add("web", env=env, wait=False)
        stack.start(env=env, parts=["web"])
        second.wait_for(second.web)
        monkeypatch.setenv("SSL_CERT_FILE", str(nginx.authority))
        nginx.start()
        world.fail("order-1", "mail", how=Rejected("No."))
        page = visit(nginx.url, name=None, ignore_https_errors=True)
        sign_in(page, nginx.url)
        programs_call(nginx, token, "passed-on")
        an_admin_settles(page, nginx.url, "order-1")
        page.wait_for_load_state("networkidle")
        page.goto("about:blank")  # so that the restart cuts off none of its requests
        nginx.start(strips_the_prefix=True)
        programs_call(nginx, token, "stripped")
        page.goto(f"{nginx.url}/rules/")
        page.keyboard.press("/")
        expect(page).to_have_url(f"{nginx.url}/search/")
        the_api_docs_load(page, nginx.url)
        requests = nginx.requests()
    assert {process for process, _, _ in requests} == {
        f"127.0.0.1:{web.port}" for web in (stack, second)
    }
    assert [path for _, status, path in requests if status == "404"] == []


def sign_in(page, url):
    page.context.add_cookies(
        [{"name": n, "value": v, "domain": "localhost", "path": "/"} for n, v in OTHERS.items()]
    )
    page.goto(f"{url}/dead-letters/")
    # The mock's page names a style sheet on another site, which must not be asked for it.
    page.route(re.compile(r"^https://(?!localhost:)"), lambda route: route.fulfill(body=""))
    page.get_by_role("link", name="Sign in with Acme").click()
    page.get_by_placeholder("sub").fill("s1")
    page.get_by_role("button", name="Authorize").click()
    expect(page).to_have_url(f"{url}/dead-letters/")
    expect(page.locator(".me")).to_contain_text("ana admin")


def an_admin_settles(page, url, run_id):
    page.get_by_role("link", name=run_id).click()
    expect(page).to_have_url(re.compile(rf"{url}/dead-letters/\d+/$"))
    with page.expect_response(lambda answer: "hx-request" in answer.request.headers) as refresh:
        page.wait_for_load_state()
    assert refresh.value.ok

    page.get_by_text("Discard", exact=True).first.click()
    form = page.locator("form[action*='/discard/']")
    form.locator("[name=reason]").fill("a test order")
    form.get_by_role("button").first.click()
    expect(page).to_have_url(f"{url}/dead-letters/")
    assert status_of(run_id) == "discarded"

    page.get_by_role("link", name="Rules").click()
    expect(page).to_have_url(f"{url}/rules/")
    ours = [cookie for cookie in page.context.cookies() if cookie["name"] not in OTHERS]
    assert {cookie["path"] for cookie in ours} == {"/nixie/"}
    assert [cookie["secure"] for cookie in ours if "sessionid" in cookie["name"]] == [True]


def programs_call(nginx, token, run_id):
    @effect("greet")
    def greet() -> str:
        return "hello"

    with Client(nginx.url, token) as nixie, nixie.guard(run_id, "support"):
        assert greet() == "hello"
    assert status_of(run_id) == "succeeded"

    trust = ssl.create_default_context(cafile=nginx.authority)
    with httpx.Client(base_url=nginx.url, verify=trust, trust_env=False) as http:
        bearer = {"Authorization": f"Bearer {token}"}
        alive = {"agent": {"id": str(uuid4()), "name": "a"}, "holds": []}
        beat = http.post("/api/v1/agents/heartbeat", headers=bearer, json=alive)
        assert beat.status_code == 200, beat.text
        assert "x-frame-options" not in beat.headers  # so Django's middleware was spared
        opened = {"RecordType": "Open", "MessageID": "m1", "Recipient": "ana@example.com"}
        hook = http.post("/webhooks/news/", json=opened, auth=("hook", "a-long-secret"))
        assert hook.status_code == 200, hook.text


def the_api_docs_load(page, url):
    loaded = []
    page.on("request", lambda request: loaded.append(request.url))
    page.goto(f"{url}/api/v1/docs")
    expect(page.locator("[data-path='/nixie/api/v1/runs/{run_id}']")).to_be_visible()
    assert [address for address in loaded if not address.startswith((url, "data:"))] == []
