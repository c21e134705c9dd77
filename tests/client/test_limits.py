"""The client cannot import the server, so it has copies of some limits and words. They agree."""

from nixie_client import effects, masking, tracing, values
from nixie_client.celery import metadata, payload

from evidence import redaction
from evidence import values as server_values
from evidence.context import metadata as server_metadata
from evidence.context import urls
from evidence.tools.sources.celery import tasks


def test_the_limits_are_the_servers():
    assert values.MAX_PAYLOAD_BYTES == server_values.MAX_PAYLOAD_BYTES
    assert values.MAX_RESULT_BYTES == server_values.MAX_RESULT_BYTES
    assert payload.MAX_PAYLOAD < server_values.MAX_PAYLOAD_BYTES
    assert max(values.MAX_DEPTH, payload.MAX_DEPTH) < server_values.MAX_DEPTH
    assert metadata.MAX_NAMES == server_metadata.MAX_NAMES
    assert metadata.LONGEST_VALUE == server_metadata.LONGEST_VALUE
    assert effects.LONGEST_URL == urls.LONGEST_URL


def test_the_words_that_the_server_looks_for_are_the_clients():
    assert masking.MASK == redaction.MASK
    assert tracing.TRACE_ID == server_metadata.TRACE_ID
    assert payload.FOLLOWERS_LOST == tasks.FOLLOWERS_LOST
