"""What the tests of both engines share."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx

from support import free_port, wait_until


def recording_into(collector):
    return {"MOESCOPE_URL": collector.url, "MOESCOPE_SAMPLE_RATE": "1"}


def notices(log):
    """The lines that the plugin wrote."""
    return [line for line in log.splitlines() if "moescope " in line or "moescope," in line]


def last_windows(collector, model):
    """Each rank's last word."""
    latest = "ORDER BY replica, rank, timestamp DESC, state LIMIT 1 BY replica, rank"
    return collector.rows(f"SELECT * FROM moe_windows WHERE model = '{model}' {latest}")


def placements(collector, model):
    return collector.rows(f"SELECT * FROM moe_placements WHERE model = '{model}' ORDER BY since, layer_idx")


def audited(collector, model, column, by="layer_idx"):
    """The column's total for each layer, or each rank, over the ranks that count."""
    rows = collector.rows(
        f"SELECT sum({column}) AS total FROM moe_layer_audit WHERE model = '{model}' AND NOT mirror "
        f"GROUP BY {by} ORDER BY {by}"
    )
    return [row["total"] for row in rows]


def _flag(option, value):
    name = option.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"


@contextmanager
def running_server(command, options, environment, folder):
    """Yields a client once the server has warmed up. SIGTERM then ends it. Its output is in `folder`/log."""
    port, log = free_port(), folder / "log"
    flags = [_flag(*option) for option in (options | {"host": "127.0.0.1", "port": port}).items()]

    def is_healthy():
        assert server.poll() is None, log.read_text()[-6000:]
        with suppress(httpx.ConnectError):
            if http.get("/health").is_success:
                return True
        return time.sleep(0.5)

    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, *flags],
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            cwd=folder,
            start_new_session=True,
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=300) as http,
    ):
        try:
            wait_until(is_healthy, 600)
            yield http
            server.terminate()
            server.wait(120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
