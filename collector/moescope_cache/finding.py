"""Lookups. One pipeline asks for all that the answer usually needs."""

import json
from typing import Any

from moescope_cache.commands import TIME, Command, MayFail, Redis, milliseconds, refused
from moescope_cache.keys import INDEX, LENGTH, META, MODEL, VECTORS
from moescope_cache.query import BadInputError, Query
from moescope_cache.results import Lookup

NEEDS_REDIS_8 = (
    "Similarity needs the Vector Sets of Redis 8, and this server has none. Only exact matches can be found."
)
ROUNDING = 1e-6  # of a cosine in float32, which must not keep a vector from matching its own multiple
EXPLORED = 100  # nodes of the graph: Redis's default, which is enough for the graph that `storing` builds
NEAREST = 8  # asked for at first, since a long reply is slow


async def exact(redis: Redis, query: Query) -> tuple[str, Lookup]:
    """The outcome, as the journal names it, and the answer."""
    found, length = _own_decision(await redis(*_own_keys(query)))
    if not found.hit and length:
        await check_length(redis, query, length)
    return "exact" if found.hit else "miss", found


async def nearest(redis: Redis, query: Query, vector: bytes, least: float) -> tuple[str, Lookup]:
    """As `exact`, or else the nearest live decision whose cosine is at least `least`."""

    def search(count: int, *options: str) -> Command:
        wanted: Command = ("WITHSCORES", "WITHATTRIBS", "COUNT", count, "EF", EXPLORED, *options)
        # A search on a thread is slower, and crashes Redis 8.8.0 if a VREM comes meanwhile.
        return ("VSIM", VECTORS + query.scope, "FP32", vector, "NOTHREAD", *wanted)

    first = [MayFail(search(NEAREST)), TIME, ("EXISTS", INDEX + query.scope), *_own_keys(query)]
    neighbours, time, has_index, *own = await redis(*first)
    found, length = _own_decision(own)
    await check_length(redis, query, length)
    if isinstance(neighbours, Exception) and "unknown command" in str(neighbours):
        found.problem = NEEDS_REDIS_8
    if found.hit or found.problem or not has_index or length != query.length:
        return "exact" if found.hit else "miss", found
    if isinstance(neighbours, Exception):
        raise refused(neighbours)

    answer = _first_live(query, neighbours, NEAREST, milliseconds(time), least)
    for options in ((), ("FILTER", f".expires_ms > {milliseconds(time)}", "TRUTH")):
        if answer is None:
            neighbours, time = await redis(search(EXPLORED, *options), TIME)
            answer = _first_live(query, neighbours, EXPLORED, milliseconds(time), least)
    return ("similar", answer) if answer else ("miss", found)


async def check_length(redis: Redis, query: Query, length: int) -> None:
    """Refuses an embedding that is not of its scope's length, unless none of the scope's decisions lives."""
    if query.length and length and length != query.length:
        last, time = await redis(("ZRANGE", INDEX + query.scope, -1, -1, "WITHSCORES"), TIME)
        if last and float(last[1]) > milliseconds(time):
            raise BadInputError(
                f"embedding has length {query.length}, but those of its scope have length {length}; "
                "use another scope, or invalidate this one"
            )


def _own_keys(query: Query) -> list[Command]:
    return [
        ("MGET", MODEL + query.digest, LENGTH + query.scope),
        ("HMGET", META + query.digest, "model", "confidence"),
        ("ZSCORE", INDEX + query.scope, query.digest),
    ]


def _own_decision(replies: list[Any]) -> tuple[Lookup, int]:
    """And the length of the scope's embeddings, or 0. Without its index, nothing could invalidate it."""
    (name, length), (model, confidence), indexed = replies
    is_whole = name and model and confidence and indexed
    found = Lookup(True, model.decode(), float(confidence), 1.0) if is_whole else Lookup(False)
    return found, int(length or 0)


def _first_live(query: Query, neighbours: list[Any], asked: int, now_ms: int, least: float) -> Lookup | None:
    """None if dead decisions took every place, so that a live one may lie behind them."""
    for digest, score, attributes in zip(neighbours[::3], neighbours[1::3], neighbours[2::3], strict=True):
        cosine = 2 * float(score) - 1  # the score runs from 0 to 1
        if cosine < least - ROUNDING:
            return Lookup(False)
        if attributes and digest.decode() != query.digest:  # whose keys we have seen to be gone
            decision = json.loads(attributes)
            if decision["expires_ms"] > now_ms:
                similarity = min(max(round(cosine, 6), least), 1.0)
                return Lookup(True, decision["model"], decision["confidence"], similarity)
    return None if len(neighbours) == 3 * asked else Lookup(False)
