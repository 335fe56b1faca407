"""128 DeepSeek-V3 ranks in real time, with dashboards, rules and a gateway, while the services are killed.

The kills fall in the first half, so that the second shows whether memory and parts stay flat. An argument
gives the minutes, 20 by default. It exits with 1 if a total is wrong or an alert fired.
"""

import itertools
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil

from benchmarks.common.fleet import Fleet
from benchmarks.common.markdown import row, table
from benchmarks.common.sending import PROTOBUF, as_protobuf
from benchmarks.common.services import Collector, free_port, redis_server, webhook
from benchmarks.common.workloads import USUAL
from moescope_cache import RoutingCache

MODEL = "deepseek-v3"
MINUTES = float(sys.argv[1]) if sys.argv[1:] else 20
# When, as a part of the run, and for how many seconds.
KILLS = [
    (0.12, "collector", 3),
    (0.18, "redis", 5),
    (0.25, "collector", 90),
    (0.38, "redis", 40),
    (0.45, "collector", 25),
]
PARTS = "SELECT count() FROM system.parts WHERE active AND database = currentDatabase()"
TOTALS = "SELECT sum(token_count) FROM {} WHERE model = '{}' GROUP BY {cell} ORDER BY {cell}"

done, lock, tally = threading.Event(), threading.Lock(), Counter()
sent = np.zeros((USUAL.layers, USUAL.experts), np.uint64)
processes = {}


def send_windows(fleet, senders):
    """As the hooks do: a window is sent again, unchanged, until it is acknowledged."""
    for sequence, sender in itertools.product(range(int(MINUTES * 6)), senders):
        window = fleet.window(sender, sequence)
        time.sleep(max(0, window.end_ns / 1e9 - time.time()))
        with lock:
            sent[:] += window.counts.sum(axis=0)
        body = as_protobuf(window)
        while not ask("window", "POST", "/v1/logs", content=body, headers=PROTOBUF):
            time.sleep(1)


def watch_dashboards():
    """Like an open page, which goes on to the next view every 10 seconds."""
    for dashboard in itertools.cycle(ask("catalogue", "GET", "/api/catalogue").json()["dashboards"]):
        model = "gateway" if dashboard["id"] == "gateway" else MODEL
        for panel in dashboard["panels"]:
            ask("panel", "GET", f"/api/panels/{dashboard['id']}/{panel['id']}", params={"model": model})
        if done.wait(10):
            return


def route_requests():
    random = np.random.default_rng(0)
    with RoutingCache(redis_url) as cache:
        while not done.wait(0.02):
            query = int(random.integers(500))
            found = cache.get_or_compute(lambda query=query: (f"model-{query % 3}", 0.9), text=str(query))
            is_right = found.model == f"model-{query % 3}"
            tally["lookup", "wrong" if not is_right else "failed open" if found.problem else "answered"] += 1


def ask(what, method, path, **options):
    """None unless it succeeded."""
    try:
        response = collector.http.request(method, path, **options)
    except httpx.TransportError:
        response = None
    with lock:
        tally[what, response.status_code if response else "no answer"] += 1
    return response if response and response.is_success else None


def start(name):
    """On the same port each time, so the first collector's client goes on working."""
    if name == "redis":
        url, processes[name] = services.enter_context(redis_server(ports[name]))
        return url
    settings = {"redis_url": redis_url, "webhook_url": webhook_url}
    started = services.enter_context(Collector(data, ports[name], **settings))
    processes[name] = started.process
    return started


def kill_on_schedule():
    for part, name, down_s in KILLS:
        time.sleep(max(0, started + part * MINUTES * 60 - time.monotonic()))
        processes[name].kill()
        processes[name].wait()
        time.sleep(down_s * min(1, MINUTES / 20))
        start(name)


def report_until_the_end():
    table("Soak", "Minute", "Collector, MB", "Redis, MB", "Active parts", "Collector's CPU, % of a core")
    for tenth in range(1, 11):
        time.sleep(max(0, started + tenth * MINUTES * 6 - 10 - time.monotonic()))
        with suppress(psutil.Error, httpx.HTTPError):  # it is down just now
            busy = processes["collector"].cpu_percent(10)
            sizes = (f"{processes[name].memory_info().rss / 1e6:,.0f}" for name in ("collector", "redis"))
            row(f"{tenth * MINUTES / 10:g}", *sizes, collector.sql(PARTS).strip(), f"{busy:.0f}")


def verdict():
    collector.hottest(MODEL)
    sql = collector.sql
    views = ["moe_expert_trace", *(f"moe_expert_history(span_s = {span})" for span in (10, 60, 3600))]
    exact = [
        np.array_equal(
            np.array(sql(TOTALS.format(view, MODEL, cell="layer_idx, expert_idx")).split(), np.uint64),
            sent[sent > 0],
        )
        for view in views
    ]
    fired = sql("SELECT rule, summary FROM moe_alerts WHERE fired_at IS NOT NULL").splitlines()
    table("At the end", "", "")
    row("Picks sent", f"{sent.sum():,}")
    row("Every (layer, expert) exact in the raw data and the three rollups", exact)
    row(
        "Spans that the drift rule judged",
        sql(f"SELECT count() FROM moe_drift WHERE model = '{MODEL}'").strip(),
    )
    row("Alerts fired", fired or 0)
    row("Notifications", len(notifications))
    for (what, outcome), count in sorted(tally.items(), key=str):
        row(f"{what}: {outcome}", f"{count:,}")
    return all(exact) and not (fired or notifications or tally["lookup", "wrong"])


with (
    tempfile.TemporaryDirectory() as data,
    webhook() as (webhook_url, notifications),
    ExitStack() as services,
):
    ports = {"redis": free_port(), "collector": free_port()}
    redis_url = start("redis")
    collector = start("collector")
    started, fleet = time.monotonic(), Fleet(USUAL, int(time.time()), model=MODEL)
    replicas = np.reshape(fleet.senders, (-1, USUAL.replica_ranks)).tolist()
    senders = [threading.Thread(target=send_windows, args=(fleet, each), daemon=True) for each in replicas]
    jobs = (watch_dashboards, route_requests, kill_on_schedule)
    for thread in [*senders, *(threading.Thread(target=job, daemon=True) for job in jobs)]:
        thread.start()
    report_until_the_end()
    for thread in senders:
        thread.join()
    done.set()
    sys.exit(not verdict())
