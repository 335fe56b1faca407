"""A Redis of the collector's own: only its user can reach it, and it cannot outlive the collector."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PROGRAMS = ("redis-server", "valkey-server")
MAX_SOCKET_PATH_BYTES = 100  # a Unix socket's address has room for 104 on macOS, and 108 on Linux
START_TIMEOUT_S = 10
OPTIONS = {
    "port": "0",  # no TCP
    "unixsocketperm": "600",
    "save": "",
    "maxmemory": "2gb",
    "maxmemory-policy": "volatile-lru",
}
# The shell becomes Redis, beside a reader of our pipe. However we end, the pipe closes, and that ends both.
UNTIL_WE_END = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@"'


def find_program() -> str | None:
    """`make setup` puts one beside Python, in a folder that need not be on the PATH."""
    found = (
        shutil.which(name, path=path) for name in PROGRAMS for path in (Path(sys.executable).parent, None)
    )
    return next(filter(None, found), None)


class PrivateRedis:
    def __init__(self, program: str, path: Path, log: Path) -> None:
        self._program, self._path, self._log = program, path, log
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> None:
        """Raises OSError if it cannot start."""
        if self._process and self._process.poll() is None:
            return
        self.stop()
        options = OPTIONS | {"unixsocket": str(self._path)}
        arguments = [part for name, value in options.items() for part in (f"--{name}", value)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", UNTIL_WE_END, "moescope-redis", Path(self._program).absolute(), *arguments],
                cwd=self._log.parent,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # for `kill 0`, and so that Ctrl-C lets us read the last events
            )
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._is_listening():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise OSError(f"{self._program} did not start; see {self._log}")
            time.sleep(0.005)

    def stop(self) -> None:
        if self._process:
            self._process.communicate()  # which closes the pipe
            self._process = None
        self._path.unlink(missing_ok=True)

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._path)) == 0


@contextmanager
def private_redis(program: str, path: Path) -> Iterator[PrivateRedis]:
    """It listens at `path`, or if that is too long, where a link at `path` leads."""
    with ExitStack() as stack:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.chmod(0o700)
        _remove_leftovers(path)
        real_path = path
        if len(bytes(path)) > MAX_SOCKET_PATH_BYTES:
            real_path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) / path.name
            path.symlink_to(real_path)
            stack.callback(path.unlink, missing_ok=True)
        server = PrivateRedis(program, real_path, path.parent / "log")
        stack.callback(server.stop)
        server.ensure_running()
        yield server


def _remove_leftovers(path: Path) -> None:
    """A collector that was killed leaves its socket, and if that is a link, the folder that it leads to."""
    with suppress(OSError):
        target = path.readlink()
        if target.parent.lstat().st_uid == os.getuid() and target.is_socket():
            target.unlink()
            target.parent.rmdir()
    path.unlink(missing_ok=True)
