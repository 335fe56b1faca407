"""What a query is checked for, and the keys that it becomes."""

import hashlib
import math
import struct
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from decisions import CODER
from moescope_cache import BadInputError, RoutingCache
from moescope_cache.query import MAX_EMBEDDING_LENGTH, checked_query, scope_name


def test_the_keys_are_as_documented_and_hold_no_text(cache, redis):
    scope = {"tenant": "a&b", "policy": 7}
    digest = hashlib.sha256("policy=7&tenant=a%26b\ntext\nmy secret é".encode()).hexdigest()
    assert cache.put(text="my secret é", scope=scope, **CODER).digest == digest
    assert redis.cli.get(f"routing:{digest}") == "coder"
    meta = redis.cli.hgetall(f"routing_meta:{digest}")
    assert float(meta.pop("chosen_at")) == pytest.approx(time.time(), abs=60)
    assert meta == {"model": "coder", "confidence": "0.9"}
    assert redis.cli.pexpiretime(f"routing:{digest}") == redis.cli.pexpiretime(f"routing_meta:{digest}")
    assert 3500 < redis.cli.ttl(f"routing:{digest}") <= 3600

    digest = hashlib.sha256(b"\nembedding\n" + struct.pack("<2f", 0.1, 0)).hexdigest()
    assert cache.put(embedding=[0.1, -0.0], **CODER).digest == digest
    cache.flush()
    assert all(redis.cli.ttl(key) > 0 for key in redis.cli.scan_iter())
    redis.cli.config_set("rdbcompression", "no")
    redis.cli.save()
    assert b"secret" not in (redis.path.parent / "dump.rdb").read_bytes()


words = st.text("ab=&%\n7", max_size=3)
scopes = words | st.dictionaries(words, words, min_size=1, max_size=2)


@given(st.lists(st.tuples(scopes, words.filter(bool)), min_size=2, max_size=30))
def test_different_queries_have_different_digests(queries):
    seen = {}
    for scope, text in queries:
        assert seen.setdefault(checked_query(text, None, scope).digest, (scope, text)) == (scope, text)


def test_every_form_of_one_vector_has_one_digest():
    values = [0.5, -2.0, 0.0]
    arrays = [np.array(values, kind) for kind in ("f2", "f4", ">f4", "f8")]
    forms = [values, tuple(values), *arrays, np.repeat(arrays[1], 2)[::2], memoryview(arrays[3])]
    assert len({checked_query(None, form, "").digest for form in forms}) == 1
    assert scope_name({"b": 1, "a": "x"}) == scope_name({"a": "x", "b": "1"}) != scope_name("a=x&b=1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"embedding": []}, "empty"),
        ({"embedding": [0, -0.0]}, "all zero"),
        ({"embedding": [1e-60]}, "all zero"),
        ({"embedding": [1, math.nan]}, "not finite"),
        ({"embedding": np.array([1, -math.inf], "f4")}, "not finite"),
        ({"embedding": [1e39]}, "not finite"),
        ({"embedding": np.array([1e39])}, "not finite"),
        ({"embedding": [1] * (MAX_EMBEDDING_LENGTH + 1)}, "too long"),
        ({"embedding": ["1"]}, "flat list"),
        ({"embedding": [[1, 2]]}, "flat list"),
        ({"embedding": np.ones((1, 2))}, "flat list"),
        ({"embedding": "a prompt"}, "flat list"),
        ({}, "either"),
        ({"text": "a", "embedding": [1]}, "not both"),
        ({"text": ""}, "empty"),
        ({"text": b"a"}, "string"),
        ({"text": "\ud800"}, "surrogate"),
        ({"text": "a", "scope": "\ud800"}, "surrogate"),
        ({"text": "a", "scope": "x" * 1025}, "too long"),
        ({"text": "a", "scope": {"tenant": None}}, "scope must be"),
        ({"text": "a", "model": " "}, "model must not be empty"),
        ({"text": "a", "model": "a\x1b[2J"}, "printable"),
        ({"text": "a", "confidence": 1.5}, "confidence must be from 0 to 1"),
        ({"text": "a", "confidence": math.nan}, "confidence"),
        ({"text": "a", "confidence": "high"}, "confidence must be a number"),
        ({"text": "a", "ttl_s": 0}, "ttl_s"),
        ({"text": "a", "compute_ms": -1}, "compute_ms"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_input_names_its_cause(tmp_path, options, cause):
    with pytest.raises(BadInputError, match=cause):
        RoutingCache(f"unix://{tmp_path}/none").put(**CODER | options)
