"""Engines and an evaluator on a made-up clock, over a real store."""

import json
import time
from concurrent.futures import Executor, Future

import numpy as np

from moescope_collector.alerts.evaluator import Evaluator
from moescope_collector.alerts.settings import AlertSettings
from moescope_schema.window import Audit, Bucket, Source, Status
from support import make_window

LAYERS, EXPERTS, TOP_K = 4, 32, 2
URL = "http://moescope.test"


def kind_of_text(seed):
    """`[layers, experts]` shares."""
    weights = np.random.default_rng(seed).lognormal(0, 0.5, (LAYERS, EXPERTS))
    return weights / weights.sum(axis=1, keepdims=True)


PROSE, CODE = kind_of_text(1), kind_of_text(2)
ONE_TOKEN = np.zeros((LAYERS, EXPERTS))
ONE_TOKEN[:, [3, 17]] = 0.5
STEADY = {Bucket("decode", "big"): (PROSE, 20_000)}
DRIFTED = {Bucket("decode", "big"): (CODE, 20_000)}


def engine_window(model, traffic, end_s, random, *, state="recording", length_s=10, repeated=0, **fields):
    """`traffic` gives each bucket's shares and picks. The other fields are the source's, or the window's."""
    names = {"replica", "rank", "ranks", "revision"} & fields.keys()
    source = Source(model, 0, int(random.integers(2**62)), **{name: fields.pop(name) for name in names})
    counts = np.array([random.multinomial(picks, shares) for shares, picks in traffic.values()])
    tokens = counts.sum(axis=(0, 2)).astype(np.uint64) // TOP_K
    return make_window(
        model,
        counts,
        source=source,
        buckets=tuple(traffic),
        start_ns=int((end_s - length_s) * 1e9),
        end_ns=int(end_s * 1e9),
        status=Status(state, "the kernel has moved" * (state == "fault")),
        audit=Audit(tokens, *[tokens * 0] * 4, tokens * repeated),
        **fields,
    )


def rows(store, sql):
    return [json.loads(line) for line in store.run_sql(sql, "JSONEachRow").splitlines()]


class AtOnce(Executor):
    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class Fleet:
    """One model. Its clock starts two hours ago, at the start of a span."""

    def __init__(self, store, model, **settings):
        self.store, self.model = store, model
        self.now_s = self.started_s = (time.time() - 7200) // 10 * 10
        self.random = np.random.default_rng(0)
        self.restart(**settings)

    def restart(self, **settings):
        self.settings = AlertSettings.model_validate(settings)
        self.evaluator = Evaluator(self.store, self.settings, URL, AtOnce(), lambda: None, self.now_s)

    def window(self, traffic=STEADY, offset_s=5, model=None, **fields):
        """One that ends in the present span."""
        return engine_window(model or self.model, traffic, self.now_s + offset_s, self.random, **fields)

    def send(self, spans, windows=None):
        """Stores so many spans, with no evaluation. `windows` makes those of one."""
        batch = []
        for _ in range(spans):
            batch += windows() if windows else [self.window()]
            self.now_s += 10
        self.store.writer.submit(batch).result()
        self.store.rollups.catch_up()

    def run(self, spans, windows=None, together=2):
        """The same, with an evaluation after every few spans and after the last."""
        for done in range(0, spans, together):
            self.send(min(together, spans - done), windows)
            self.evaluate()

    def wait(self, seconds):
        """Nothing arrives."""
        for _ in range(seconds // 20):
            self.now_s += 20
            self.evaluate()

    def evaluate(self):
        for _ in range(50):
            list(self.evaluator.work(lambda: self.now_s))
            if self.evaluator.due_s > self.now_s:
                return
        raise AssertionError("the evaluator never rests")

    def alerts(self, state=None):
        own = (each for each in self.evaluator.alerts(self.now_s) if each.labels.get("model") == self.model)
        return [each for each in own if each.state == state or (state is None and each.fired_s)]

    def firing(self):
        return sorted(each.labels["alertname"] for each in self.alerts("firing"))
