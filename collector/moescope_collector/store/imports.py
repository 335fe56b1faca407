"""Decides under which name and at which time a file's routing is stored, and remembers it."""

import time
from datetime import UTC, datetime

from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.migrations import DAY_S
from moescope_schema.imports import IMPORT_MARK, Claim, Offer
from moescope_schema.sql import ROLLUP_DAYS, ROLLUP_SPANS_S

SENDING_S = 3600  # data must not expire while it is on its way
CLOCKS_DIFFER_S = 300
SPAN_S = ROLLUP_SPANS_S[0]
QUIET_S = 60  # between imported and live routing, so that no short span holds both


def claim(store: Store, offers: list[Offer]) -> list[Claim]:
    """Where each goes. If any cannot be stored, UserError says why, and nothing has changed."""
    shift_s = (int(time.time()) - max(offer.last_s for offer in offers)) // SPAN_S * SPAN_S - SPAN_S
    new = [_checked(store, offer, shift_s) for offer in offers if not _earliest(store, offer)]
    for each in new:
        store.database.run("imports/claim", **vars(each))
    # Read again, so that of two imports at once, both follow the first.
    return [earliest for offer in offers if (earliest := _earliest(store, offer))]


def complete(store: Store, offers: list[Offer]) -> None:
    for offer in offers:
        if done := _earliest(store, offer):
            store.database.run("imports/complete", **vars(done))


def _earliest(store: Store, offer: Offer) -> Claim | None:
    rollup_days = store.database.state().get("rollup_days", ROLLUP_DAYS)
    rows = store.database.rows(
        "imports/earliest",
        digest=offer.digest,
        model=offer.model if offer.is_named else "",
        rollups_since=int(time.time()) - rollup_days * DAY_S,
        raw_since=store.retention.oldest_s(),
    )
    return Claim(**rows[0]) if rows else None


def _checked(store: Store, offer: Offer, shift_s: int) -> Claim:
    shift_s = shift_s if offer.ends_now else 0
    first_s, last_s = offer.first_s + shift_s, offer.last_s + shift_s
    now_s, oldest_s = int(time.time()), store.retention.oldest_s() + SENDING_S
    if first_s < oldest_s:
        fits = offer.last_s - offer.first_s + 2 * SPAN_S < now_s - oldest_s
        raise UserError(
            f"{offer.model} has routing from {_date(offer.first_s)}, and the collector keeps only the last "
            f"{round((now_s - oldest_s + SENDING_S) / DAY_S)} days. "
            + ("Add --shift to move it in time, so that it ends now. " if fits and not offer.ends_now else "")
            + "To keep more, raise the collector's raw_days. Nothing was imported."
        )
    if last_s > now_s + CLOCKS_DIFFER_S:
        raise UserError(
            f"{offer.model} has routing from {_date(last_s)}, which is in the future. Times with no zone "
            "are UTC. Add --shift to move it in time, so that it ends now. Nothing was imported."
        )
    period = {"since": first_s - QUIET_S, "until": last_s + QUIET_S}
    if store.database.rows("imports/has_live", model=offer.model, import_mark=IMPORT_MARK, **period):
        raise UserError(
            f"An engine reported {offer.model} at the same time, and the file's counts would be added to its "
            "own. Give them another name with --model. Nothing was imported."
        )
    return Claim(offer.digest, offer.model, shift_s, first_s, last_s)


def _date(second: int) -> str:
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%d %H:%M} UTC"
