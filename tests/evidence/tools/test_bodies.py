import gzip
import itertools
import time
import tracemalloc
from dataclasses import replace

import httpx2
import pytest

from evidence.tools import bodies
from evidence.tools.base import Call
from tests.servers import Reply

CALL = Call("run:step", 1, "run", "step", "1-abc", float("inf"))


def bomb(status=200):
    """A gigabyte of zeros, gzipped twice."""
    content = gzip.compress(gzip.compress(bytes(2**22)) * 256)
    return Reply(status, content, {"Content-Encoding": "gzip, gzip"})


def peak_megabytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def fetch(url):
    with httpx2.stream("GET", url) as response:
        return bodies.read(response.iter_bytes(), CALL)


def test_a_compressed_reply_is_read(web_server):
    web_server.script(Reply(200, gzip.compress(b'{"id": 1}'), {"Content-Encoding": "gzip"}))
    assert fetch(web_server.url).json() == {"id": 1}


def test_a_small_reply_cannot_unfold_into_a_large_one(web_server):
    web_server.script(bomb())
    body, megabytes = peak_megabytes(lambda: fetch(web_server.url))
    assert megabytes < 40
    with pytest.raises(ValueError, match="larger than 8 MiB"):
        body.json()


def test_a_reply_that_broke_off_is_no_json_even_if_it_parses(web_server):
    web_server.script(Reply(200, b"12", cut=True))
    with pytest.raises(ValueError, match="broke off"):
        fetch(web_server.url).json()


def test_a_late_reply_is_kept_but_an_endless_one_is_given_up():
    late = replace(CALL, deadline=time.monotonic() - 1)
    assert bodies.read([b"{}"], late).json() == {}
    assert bodies.read(itertools.repeat(b" "), late).flaw == "took too long"
