"""An engine that is told to send very short windows is judged at their pace, if they hold enough traffic."""

from collections.abc import Sequence
from statistics import median

from moescope_collector.analysis.rules.fleet.senders import Report

SHORT_WINDOW_S = 1.2  # a second, since windows run a little long
FEWEST_TOKENS = 1000  # in a span
FEWEST_STEP_TOKENS = 64  # with fewer, a few requests fill window after window, and the next look like a drift
MOST_SPANS, MOST_WINDOWS = 200, 1000  # in a step, since these spans are added up from the raw rows
ROUNDING_S = 0.002


def short_span_starts(reports: Sequence[Report]) -> list[float]:
    """Cuts one step's reports, oldest first, into spans that each hold a window of every rank.

    A span starts when its first window ends. With fewer than two, the step is judged whole.
    """
    busy = [each for each in reports if each.tokens]
    if not (
        0 < len(busy) <= MOST_WINDOWS
        and 0 < median(each.window_s for each in busy) <= SHORT_WINDOW_S
        and sum(each.tokens for each in busy) >= FEWEST_STEP_TOKENS * sum(each.steps for each in busy)
    ):
        return []
    shortest_s = (busy[-1].end_s - busy[0].end_s) / MOST_SPANS
    everyone = {(each.replica, each.rank) for each in reports}
    starts, tokens, unheard, is_whole = [reports[0].end_s], 0.0, set(everyone), False
    for report in reports:
        is_next_window = report.end_s - report.window_s >= starts[-1] - ROUNDING_S
        if is_whole and is_next_window and report.end_s > starts[-1] + shortest_s:
            starts.append(report.end_s)
            tokens, unheard = 0, set(everyone)
        tokens += report.tokens
        unheard.discard((report.replica, report.rank))
        is_whole = tokens >= FEWEST_TOKENS and not unheard
    return starts if is_whole else starts[:-1]
