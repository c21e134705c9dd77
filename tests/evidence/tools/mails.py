"""Mails that are hard to write, and checks of how they arrived."""

import base64
from email import message_from_bytes, policy
from email.header import decode_header, make_header
from email.utils import getaddresses

from tests.evidence.tools.conftest import MAIL

LONG_NAMES = [
    "Department of Long Names, Incorporated, Customer Relations and Other Affairs of the North",
    "A" * 120,
    "Société Générale des Très Longs Noms, Département des Relations avec la Clientèle Européenne",
    "日本語" * 40,
    "Ä" * 600,
]
PARENT = f"<{'AM9PR04MB' * 11}@eurprd04.example.com>"  # longer than a line, as Outlook's are
BYTES = bytes(range(256))
REPLY = MAIL | {
    "reply_to": "Help <help@example.com>",
    "in_reply_to": PARENT.strip("<>"),
    "references": "<first@example.com>\r\n <second@example.com>",
    "attachments": [
        {"filename": "Größe.csv", "text": "Größe,5"},
        {"filename": "invoice.pdf", "base64": base64.encodebytes(BYTES).decode()},
    ],
}


def names_in(content, header):
    """The name and the address of each mailbox in a header."""
    unfolded = "".join(message_from_bytes(content)[header].splitlines())
    mailboxes = getaddresses([unfolded])
    return [(str(make_header(decode_header(name))), address) for name, address in mailboxes]


def assert_is_the_reply(content):
    raw = message_from_bytes(content)
    assert raw["In-Reply-To"].strip() == PARENT
    assert raw["References"].split() == ["<first@example.com>", "<second@example.com>", PARENT]
    assert raw["Reply-To"] == "Help <help@example.com>"
    table, invoice = message_from_bytes(content, policy=policy.default).iter_attachments()
    assert (table.get_filename(), table.get_content().strip()) == ("Größe.csv", "Größe,5")
    assert (invoice.get_content_type(), invoice.get_content()) == ("application/pdf", BYTES)
