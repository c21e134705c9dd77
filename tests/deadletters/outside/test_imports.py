import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from deadletters.models import AuditEntry, Letter
from deadletters.outside import exporting, imports
from deadletters.outside.files import text
from evidence.errors import Invalid
from tests.support import ANA, act

RECORDS = [
    {
        "taskId": name,
        "originalPayload": {"to": "José"},
        "failureReason": {"retryCount": 3},
        "enqueuedAt": "2026-10-30T16:30:00Z",
    }
    for name in ("1", "2")
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


SAVED = {
    "lines": LINES,
    "mark and CRLF": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "UTF-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "CR": LINES.replace("\n", "\r"),
    "no last newline": LINES.strip(),
    "array": json.dumps(RECORDS),
    "pretty array": "\ufeff" + json.dumps(RECORDS, indent=2),
    "pretty objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "snake case": LINES.replace("taskId", "task_id").replace("retryCount", "retry_count"),
    "numbers": LINES.replace(": 3", ': "3"').replace('"1"', "1"),
    "offset": LINES.replace("T16:30:00Z", " 18:30:00.000+0200"),
    "epoch": LINES.replace('"2026-10-30T16:30:00Z"', "1793377800000"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_same_letters(load, content):
    assert load(content) == (0, "2 added, 0 already there, 0 refused.", [])
    assert load(LINES) == (0, "0 added, 2 already there, 0 refused.", [])
    found = exporting.records(list(Letter.objects.order_by("pk")))
    facts = [(r["taskId"], r["originalPayload"], r["failureReason"]["retryCount"]) for r in found]
    assert facts == [("1", {"to": "José"}, 3), ("2", {"to": "José"}, 3)]


def test_each_refusal_has_its_line_and_cause_and_the_rest_is_taken(load, monkeypatch):
    monkeypatch.setattr(text, "MAX_RECORD", 300_000)
    bad = [b"{oops", b"", b"{}", '{"taskId": "é"}'.encode("cp1252"), b"[" * 200_000, b"x" * 700_000]
    code, summary, refusals = load(b"\n".join([bad[0], LINES.encode().strip(), *bad[1:], b"7"]))
    assert (code, summary) == (1, "2 added, 0 already there, 6 refused.")
    causes = [
        "1: record: is not valid JSON",
        "5: taskId: Field required",
        "6: record: is not UTF-8",
        "7: record: is nested",
        "8: record: is longer",
        "9: record: must be a JSON object",
    ]
    assert all(
        line.startswith(f"line {cause}") for line, cause in zip(refusals, causes, strict=True)
    )


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ("", "no closing ]"),
        (',\n{"taskId": "3', "line 3: record: is not valid"),
        (",\n{}]", "line 3: taskId"),
    ],
)
def test_a_broken_array_says_where(load, end, cause):
    code, summary, (refusal,) = load("[" + LINES.strip().replace("\n", ",\n") + end)
    assert (code, summary[:7]) == (1, "2 added") and cause in refusal


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "holds no record"), (LINES.encode("utf-16")[:-1], "not UTF-8")]
)
def test_a_file_that_cannot_be_read_says_why(load, content, cause):
    with pytest.raises(Invalid, match=cause):
        load(content)


def test_a_dry_run_counts_alike_and_an_interrupted_import_can_be_run_again(load, monkeypatch):
    monkeypatch.setattr(imports, "CHUNK", 2)
    content = "\n".join(json.dumps({"taskId": name}) for name in "abcda")
    summary = "4 added, 1 already there, 0 refused."
    assert load(content, "--dry-run")[1] == f"Dry run, so nothing was stored: {summary}"
    assert not Letter.objects.exists() and not AuditEntry.objects.exists()
    next(imports.run(io.BytesIO(content.encode()), "in", actor=ANA, dry_run=False))
    act("discard", "a")
    assert load(content)[1] == "2 added, 3 already there, 0 refused."
    assert Letter.objects.count() == 4


def test_the_upload_page_does_the_same(signed_in):
    def upload(client, **more):
        file = SimpleUploadedFile("<b>.jsonl", (LINES + '{"<i>": 1}').encode())
        return client.post("/dead-letters/import/", {"file": file, **more})

    assert upload(signed_in("vi", "viewer")).status_code == 403
    for more, stored in [({"dry_run": ""}, 0), ({}, 2)]:
        page = b"".join(upload(signed_in(), **more).streaming_content).decode()
        assert "2 added, 0 already there, 1 refused." in page and "Line 3: taskId" in page
        assert Letter.objects.count() == stored and "<b>.jsonl" not in page
    assert AuditEntry.objects.get(action="file.import").actor == "ana"
