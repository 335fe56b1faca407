"""Real Redis servers for the cache's tests, each on a socket in a folder of its own."""

import shutil
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis

from moescope_cache.address import socket_url
from moescope_collector.cache.private_redis import private_redis

PROGRAMS = {
    "Redis 8": "redis-server-8*/bin/redis-server",
    "Redis 7": "redis-server-7*/bin/redis-server",
    "Valkey": "valkey-server-*/bin/valkey-server",
}


@contextmanager
def redis_server(kind="Redis 8"):
    """Yields its `url`, `path`, `pid`, the `server` to stop and start, and a plain client, `cli`."""
    program = next((Path(sys.prefix) / "programs").glob(PROGRAMS[kind]), None)
    if not (program := program or (kind == "Redis 8" and shutil.which("redis-server"))):
        pytest.skip(f"needs {kind}, which `make setup` installs")
    with tempfile.TemporaryDirectory() as folder, private_redis(str(program), Path(folder) / "s") as server:
        path = Path(folder) / "s"
        with closing(redis.Redis.from_url(socket_url(path), decode_responses=True, protocol=2)) as cli:
            pid = cli.info("server")["process_id"]
            yield SimpleNamespace(url=socket_url(path), path=path, pid=pid, server=server, cli=cli)
