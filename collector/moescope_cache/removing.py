"""Invalidation, and sweeps of what has expired, since the members of a set cannot expire by themselves.

Both go in short steps, so that lookups go on meanwhile.
"""

import json
from contextlib import suppress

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
from moescope_cache.keys import INDEX, LENGTH, META, MODEL, SCOPES, VECTORS
from moescope_cache.results import Invalidation

FIRST_DUE = ("ZRANGE", SCOPES, 0, 0, "WITHSCORES")
SWEPT_AT_ONCE = 8
PAGE = 200


async def invalidate(redis: Redis, model: str | None, scope: str | None) -> Invalidation:
    removed = 0
    try:
        for name in await _scopes(redis) if scope is None else {scope}:
            if model is None:
                await redis(("UNLINK", VECTORS + name, LENGTH + name))
            cursor, before = None, removed
            while cursor != b"0":
                [(cursor, page)] = await redis(("ZSCAN", INDEX + name, cursor or 0, "COUNT", PAGE))
                removed += await _end(redis, name, [digest.decode() for digest in page[::2]], model)
            if removed > before:
                with suppress(UnavailableError):  # only tidying, part of which a full Redis refuses
                    await sweep_scope(redis, name, SWEPT_AT_ONCE)
    except UnavailableError as error:
        return Invalidation(removed, str(error))
    return Invalidation(removed)


async def sweep(redis: Redis) -> bool:
    """Removes a few expired decisions, and says if there may be more."""
    left = SWEPT_AT_ONCE
    while left > 0:
        due, time = await redis(FIRST_DUE, TIME)
        if not due or float(due[1]) >= milliseconds(time):
            return False
        left -= max(await sweep_scope(redis, due[0].decode(), left), 1)
    return True


async def sweep_scope(redis: Redis, scope: str, limit: int) -> int:
    """Returns how many had expired, up to `limit`."""
    index = INDEX + scope
    first, time = await redis(("ZRANGE", index, 0, limit - 1, "WITHSCORES"), TIME)
    now_ms = milliseconds(time)
    expiries = {digest.decode(): float(score) for digest, score in zip(first[::2], first[1::2], strict=True)}
    if expired := [digest for digest, expires_ms in expiries.items() if expires_ms < now_ms]:
        # A query is often decided again just as it expires, and that decision must stay.
        scores, has_vectors = await watching(
            redis,
            [MODEL + digest for digest in expired],
            ("ZMSCORE", index, *expired),
            ("EXISTS", VECTORS + scope),
        )
        still = [each for each, score in zip(expired, scores, strict=True) if score and float(score) < now_ms]
        if await transaction(redis, dropping(scope, still, has_vectors)) is None:
            return len(expired)
    if len(expired) < len(expiries):
        await _postpone(redis, scope, list(expiries.values())[len(expired)])
    else:
        await _forget_if_empty(redis, scope)
    return len(expired)


def dropping(scope: str, digests: list[str], has_vectors: bool) -> list[Command]:
    commands: list[Command] = []
    for digest in digests:
        commands += [("DEL", MODEL + digest, META + digest), ("ZREM", INDEX + scope, digest)]
        commands += [("VREM", VECTORS + scope, digest)] * has_vectors
    return commands


async def _postpone(redis: Redis, scope: str, until_ms: float) -> None:
    """Notes when the scope next has something to sweep, which a write meanwhile may have brought forward."""
    _, first = await redis(
        ("ZADD", SCOPES, "XX", until_ms, scope), ("ZRANGE", INDEX + scope, 0, 0, "WITHSCORES")
    )
    if first and float(first[1]) < until_ms:
        await redis(("ZADD", SCOPES, "XX", "LT", first[1], scope))


async def _forget_if_empty(redis: Redis, scope: str) -> None:
    if (await watching(redis, [INDEX + scope], ("EXISTS", INDEX + scope))) == [0]:
        await transaction(redis, [("UNLINK", VECTORS + scope, LENGTH + scope), ("ZREM", SCOPES, scope)])


async def _end(redis: Redis, scope: str, digests: list[str], model: str | None) -> int:
    """Ends those that are for `model`, or all, and returns how many were live."""
    vectors = VECTORS + scope
    has_vectors, *chosen = await redis(
        ("EXISTS", vectors), *(("HGET", META + each, "model") for each in digests)
    )
    reads = [("VGETATTR", vectors, each) for each in digests if has_vectors]
    attributes = await redis(*reads) if reads else []
    similar = {each: json.loads(own)["model"] for each, own in zip(digests, attributes, strict=False) if own}
    exact = {each: name.decode() for each, name in zip(digests, chosen, strict=True) if name}
    ended = [each for each in digests if model in (None, exact.get(each), similar.get(each))]
    commands = dropping(scope, [each for each in ended if each not in similar], has_vectors)
    # Unlinking a vector is slow, so it is marked as expired and left to the sweeps.
    if marked := [each for each in ended if each in similar]:
        for each in marked:
            commands += [("DEL", MODEL + each, META + each), MayFail(("VSETATTR", vectors, each, ""))]
            commands.append(MayFail(("ZADD", INDEX + scope, "XX", 0, each)))
        commands.append(MayFail(("ZADD", SCOPES, "XX", 0, scope)))
    if commands and any(isinstance(reply, Exception) for reply in await redis(*commands)):  # Redis is full
        await redis(*dropping(scope, marked, has_vectors))
    return sum(each in exact for each in ended)


async def _scopes(redis: Redis) -> set[str]:
    scopes, cursor = set[str](), None
    while cursor != b"0":
        [(cursor, keys)] = await redis(("SCAN", cursor or 0, "MATCH", INDEX + "*", "COUNT", 2000))
        scopes.update(key.decode().removeprefix(INDEX) for key in keys)
    return scopes
