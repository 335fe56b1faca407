"""A gateway's cache of routing decisions, in Redis. It needs only `pip install 'moescope[cache]'`."""

from importlib.util import find_spec

if not (find_spec("redis") and find_spec("hiredis")):
    raise ModuleNotFoundError(
        "The routing cache needs redis and hiredis. Install them with: pip install 'moescope[cache]'",
        name="redis",
    )

from moescope_cache.client import AsyncRoutingCache, RoutingCache
from moescope_cache.query import BadInputError
from moescope_cache.results import Invalidation, Lookup, Write

__all__ = ["AsyncRoutingCache", "BadInputError", "Invalidation", "Lookup", "RoutingCache", "Write"]
