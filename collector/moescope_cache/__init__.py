"""A gateway's cache of routing decisions, in Redis. It needs only moescope's `cache` extra."""

from importlib.util import find_spec

from moescope_schema.extras import install_line

if not (find_spec("redis") and find_spec("hiredis")):
    raise ModuleNotFoundError(
        "The routing cache needs redis and hiredis, of moescope's cache extra. "
        f"Install them with: {install_line('cache')}",
        name="redis",
    )

from moescope_cache.client import AsyncRoutingCache, RoutingCache
from moescope_cache.query import BadInputError
from moescope_cache.results import Invalidation, Lookup, Write

__all__ = ["AsyncRoutingCache", "BadInputError", "Invalidation", "Lookup", "RoutingCache", "Write"]
