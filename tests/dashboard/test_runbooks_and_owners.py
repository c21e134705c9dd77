from dashboard.models import Alert
from deadletters import audit
from deadletters.context import runbooks
from deadletters.models import AuditEntry, Cause
from evidence import Rejected, Retryable, start_run, workflow
from tests.guard.agent import Agent
from tests.support import act, drain, letter_of, text

NO = Rejected("no")
WIKI = "https://wiki.example.com"
TICKET = "https://tracker.example.com/PAY-412"


def test_runbooks_are_on_letters_causes_alerts_and_their_messages(
    world, told, signed_in, mail_server, web_server
):
    @workflow("renewal", runbook=f"{WIKI}/renewal")
    def renewal(run, _input):
        run.step("mail", "mail", {})

    world.setup(told.toml, mail={"runbook": f"{WIKI}/mail?a=1"}, pay={"runbook": f"{WIKI}/pay"})
    world.script("mail", NO)
    start_run("r", "renewal")
    drain()
    told()
    lines = [f"Runbook for tool mail: {WIKI}/mail?a=1", f"workflow renewal: {WIKI}/renewal"]
    mail = mail_server.messages[0].get_body().get_content()
    assert all(line in mail and line in web_server.requests[0].json["message"] for line in lines)
    browser = signed_in()
    letter = letter_of("r")
    for path in (letter.get_absolute_url(), letter.cause.get_absolute_url(), "/alerts/"):
        page = browser.get(path).text
        assert f'href="{WIKI}/mail?a=1"' in page and f'href="{WIKI}/renewal"' in page
        assert f"{WIKI}/pay" not in page

    world.setup(f"workflows.renewal.runbook = '{WIKI}/newer'")
    assert runbooks.of_letter(letter) == {"workflow renewal": f"{WIKI}/newer"}


def test_an_outage_has_the_runbooks_of_its_tools_and_workflows(world, told):
    world.setup(f"{told.toml}\nworkflows.shop.runbook = '{WIKI}/shop'", mail={"runbook": WIKI})
    world.outage(2, "mail", how=Retryable("busy"))
    assert told() == ["Calls to mail are failing"]
    assert Alert.objects.get().runbooks == {"tool mail": WIKI, "workflow shop": f"{WIKI}/shop"}


def test_guarded_tools_and_sources_have_runbooks(api, configure, monkeypatch):
    agent = Agent(api("agent"))
    agent.enter()
    agent.ask("charge", declared={"runbook": f"{WIKI}/declared"})
    agent.report("charge", "unknown")
    letter = letter_of("r")
    assert runbooks.of_letter(letter) == {"tool charge": f"{WIKI}/declared"}
    assert runbooks.of_cause(letter.cause) == runbooks.of_letter(letter)

    monkeypatch.setenv("SECRET", "whsec_c2VjcmV0c2VjcmV0c2VjcmV0")
    configure(f"""
        tools.charge = {{ kind = "guarded", runbook = "{WIKI}/configured" }}
        [sources.billing]
        kind = "webhook"
        url = "http://127.0.0.1:9/"
        secret_env = "SECRET"
        runbook = "{WIKI}/billing"
    """)
    assert runbooks.of_letter(letter) == {"tool charge": f"{WIKI}/configured"}
    api().post("/dead-letters", taskId="t", source="billing")
    cause = api().get(f"/causes/{letter_of('t').cause_id}").json()
    assert cause["runbooks"] == {"source billing": f"{WIKI}/billing"}


def test_an_owner_and_a_ticket_outlast_a_quiet_spell(world, told, signed_in, api):
    cause = world.fail("first", "mail", how=NO).cause
    browser = signed_in()
    form = {"owner": "Payments", "ticket": TICKET}
    assert browser.post(f"/causes/{cause.pk}/assign/", form).status_code == 302
    act("discard", "first")
    assert told() == []
    letter = world.fail("second", "mail", how=NO)
    told()
    assert f"Owner: Payments\nTicket: {TICKET}" in Alert.objects.get().text
    for path in ("/causes/", letter.get_absolute_url(), cause.get_absolute_url()):
        page = browser.get(path)
        assert "Owner Payments" in text(page) and f'href="{TICKET}"' in page.text
    assert "ana changed the owner or ticket of this cause" in text(page)
    for path in ("/causes", "/dead-letters"):
        assert form.items() <= api("viewer").get(path).json()["items"][0].items()


def test_each_change_is_on_record_and_undoes_no_colleagues(world, signed_in, api):
    cause = world.fail("r", "mail", how=NO).cause
    operator = api()
    path = f"/causes/{cause.pk}/assign"
    for _ in range(2):
        assert operator.post(path, ticket=TICKET).json()["ticket"] == TICKET
    signed_in().post(f"{path}/", {"owner": "Ben", "ticket": "", "shown_ticket": ""})
    assert operator.post(path, owner="").json()["ticket"] == TICKET
    details = [entry.detail for entry in AuditEntry.objects.filter(action="cause.assign")]
    assert details == [{"ticket": TICKET}, {"owner": "Ben"}, {"removed": ["owner"]}]
    assert not audit.verify().problem


def test_a_bad_assignment_changes_nothing(world, signed_in, api):
    path = f"/causes/{world.fail('r', 'mail', how=NO).cause_id}/assign"
    operator = api()
    for field, value in [
        ("ticket", "PAY-412"),
        ("ticket", "javascript:alert(1)"),
        ("ticket", f"{TICKET}?token=abcdef"),
        ("ticket", f"{TICKET}\0"),
        ("owner", "a" * 161),
        ("owner", "a\0b"),
    ]:
        answer = operator.post(path, {"owner": "Ben", "ticket": TICKET, field: value})
        assert (answer.status_code, answer.json()["field"]) == (422, field)
    assert api("viewer").post(path, owner="Ben").status_code == 403
    assert signed_in("val", "viewer").post(f"{path}/", {"owner": "Ben"}).status_code == 403
    assert operator.post(f"/causes/{10**30}/assign", owner="Ben").status_code == 404
    assert Cause.objects.values_list("owner", "ticket").get() == ("", "")
