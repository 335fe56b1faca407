"""One evaluation of several models, which share its queries."""

from collections.abc import Sequence

from moescope_collector.alerts.live.metrics import Guard
from moescope_collector.alerts.live.model import LiveModel
from moescope_collector.alerts.stored import evidence, records
from moescope_collector.store.clickhouse import Store

MOST_TOGETHER = 32  # bounds a query's result


def in_groups(models: Sequence[LiveModel], now_s: float) -> list[list[LiveModel]]:
    """One that lags is alone. So is each after a shared query has failed, until its own have worked."""
    level = [each for each in models if each.is_up_to_date(now_s)]
    groups = [level[first : first + MOST_TOGETHER] for first in range(0, len(level), MOST_TOGETHER)]
    return groups + [[each] for each in models if each not in level]


def evaluate(store: Store, models: Sequence[LiveModel], guard: Guard, now_s: float) -> list[LiveModel]:
    """Gives those whose findings are now of the present. A model that fails stops no other."""
    database = store.database
    stretches = {model: stretch for model in models if (stretch := model.begin(now_s))}
    reports = evidence.read_reports(database, list(stretches.values()))
    backlogs, done = {}, [each for each in models if each not in stretches]
    for model, stretch in stretches.items():
        with guard("telemetry", model.name):
            if backlog := model.look(stretch.since, reports[model.name], now_s):
                backlogs[model] = backlog
            else:
                done.append(model)
    if backlogs:
        store.rollups.catch_up()
    scores = []
    for model, found in zip(backlogs, evidence.read_evidence(database, list(backlogs.values())), strict=True):
        with guard("rules", model.name):
            scores += model.judge(backlogs[model].until, found)
            done.append(model)
    if scores:
        with guard("drift scores"):
            records.write_scores(database, scores)
    for model in done:
        model.schedule(now_s)
    return [each for each in done if not each.is_behind]  # what came and went meanwhile is no news
