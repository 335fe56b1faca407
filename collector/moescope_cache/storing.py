"""Writes: one round trip reads the scope, and a transaction stores the decision."""

import json
import random
from contextlib import suppress
from typing import NamedTuple

from moescope_cache.commands import (
    TIME,
    Command,
    MayFail,
    Redis,
    UnavailableError,
    milliseconds,
    transaction,
    watching,
)
from moescope_cache.finding import check_length
from moescope_cache.keys import INDEX, LENGTH, META, MODEL, SCOPES, VECTORS
from moescope_cache.query import Query, direction
from moescope_cache.removing import FIRST_DUE, dropping, sweep_scope

ATTEMPTS = 10
CHORES = 4  # removals: more than the one decision that a write adds, and few enough to be quick
OVERDUE_MS = 2000  # until then, sweeping is left to the collector
LENGTH_SLACK_MS = 1000  # writers watch the length, so few of them may have to prolong it
# With Redis's default M and EF, a large group of paraphrases becomes an island that traps searches.
GRAPH = ("NOQUANT", "M", 32, "EF", 400)


class Choice(NamedTuple):
    model: str
    confidence: float
    ttl_ms: int


async def store(redis: Redis, query: Query, choice: Choice, max_decisions: int) -> None:
    for _ in range(ATTEMPTS):
        if await _attempt(redis, query, choice, max_decisions):
            return
    raise UnavailableError("Other writers kept changing the scope.")


async def _attempt(redis: Redis, query: Query, choice: Choice, max_decisions: int) -> bool:
    """False if what it read had changed by the time that it wrote."""
    index, vectors, lengths = (prefix + query.scope for prefix in (INDEX, VECTORS, LENGTH))
    length, length_expires_ms, size, indexed, has_vectors, attributes, due, time = await watching(
        redis,
        [lengths],  # which changes whenever the vectors are started afresh
        ("GET", lengths),
        ("PEXPIRETIME", lengths),
        ("ZCARD", index),
        ("ZSCORE", index, query.digest),
        ("EXISTS", vectors),
        MayFail(("VGETATTR", vectors, query.digest)),  # Redis 7 and Valkey do not know it
        FIRST_DUE,
        TIME,
    )
    length, now_ms = int(length or 0), milliseconds(time)
    expires_ms = now_ms + choice.ttl_ms
    await check_length(redis, query, length)

    has_vector_sets, has_own_vector = not isinstance(attributes, Exception), isinstance(attributes, bytes)
    commands: list[Command] = []
    if not size or query.length not in (0, length):  # none of the vectors is live
        commands.append(("UNLINK", vectors, lengths))
        length_expires_ms, has_own_vector = 0, False
    if not indexed and (excess := size + 1 - max_decisions) > 0:
        # Writers at the same moment would all remove the same few, and the scope would grow.
        start = random.randint(0, max(excess - CHORES, 0))
        [soonest] = await redis(("ZRANGE", index, start, start + min(excess, CHORES) - 1))
        commands += dropping(query.scope, [digest.decode() for digest in soonest], has_vectors)
    if query.length and length_expires_ms < expires_ms:
        commands.append(("SET", lengths, query.length, "PXAT", expires_ms + LENGTH_SLACK_MS))
    commands += _decision(query, choice, now_ms)
    lasting, vector_at = [index, SCOPES], len(commands)
    if query.vector is not None and has_vector_sets:
        own = json.dumps({"expires_ms": expires_ms, "model": choice.model, "confidence": choice.confidence})
        commands.append(
            ("VSETATTR", vectors, query.digest, own)  # replacing a vector would only unlink and link it
            if has_own_vector
            else ("VADD", vectors, "FP32", direction(query.vector), query.digest, *GRAPH, "SETATTR", own)
        )
        lasting.append(vectors)
    commands += [("PEXPIREAT", key, expires_ms, unless) for key in lasting for unless in ("NX", "GT")]

    replies = await transaction(redis, commands)
    if replies is None or (has_own_vector and not replies[vector_at]):  # it has been swept since
        return False
    if due and float(due[1]) < now_ms - OVERDUE_MS:
        with suppress(UnavailableError):  # the decision is stored
            await sweep_scope(redis, due[0].decode(), CHORES)
    return True


def _decision(query: Query, choice: Choice, now_ms: int) -> list[Command]:
    meta, expires_ms = META + query.digest, now_ms + choice.ttl_ms
    chosen_at = f"{now_ms / 1000:.3f}"
    return [
        ("SET", MODEL + query.digest, choice.model, "PXAT", expires_ms),
        ("HSET", meta, "model", choice.model, "confidence", choice.confidence, "chosen_at", chosen_at),
        ("PEXPIREAT", meta, expires_ms),
        ("ZADD", INDEX + query.scope, expires_ms, query.digest),
        ("ZADD", SCOPES, "LT", expires_ms, query.scope),
    ]
