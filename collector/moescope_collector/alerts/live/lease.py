"""Chooses the one collector that evaluates, with nothing but the ClickHouse that they share.

Each renews an offer. Of those that are current, the oldest leads, so a collector that joins or comes back
never displaces one that works.
"""

import secrets
import time

from moescope_collector.store.database import Database

RENEW_S = 5
LEASE_S = 30  # longer than a renewal, plus the time for which a leader's notifier goes on delivering
SETTLE_S = 2  # two that start together must see each other before either leads


class Lease:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._name = secrets.token_hex(8)
        self._since_ns = 0
        self._joined = self._renewed = -float(LEASE_S)
        self._is_held = False

    def is_held(self) -> bool:
        """Renews the offer when that is due. Ask before each write, and at least every RENEW_S."""
        started = time.monotonic()
        if started - self._renewed < RENEW_S * 0.9 and self._is_held:
            return True
        self._is_held = False
        if not self._since_ns or started - self._renewed >= LEASE_S:  # another may have taken over
            self._since_ns, self._joined = self._database.now_ns(), started
        self._offer(is_withdrawn=False)
        is_oldest = self._database.rows("alerts/leader", lease_s=LEASE_S) == [{"collector": self._name}]
        has_lapsed = time.monotonic() - self._renewed >= LEASE_S
        self._renewed = started
        if has_lapsed and self._joined != started:  # while ClickHouse kept us waiting
            self._since_ns = 0
        self._is_held = is_oldest and not has_lapsed and started - self._joined >= SETTLE_S
        return self._is_held

    def withdraw(self) -> None:
        """So that another need not wait for the lease to run out."""
        self._is_held = False
        self._offer(is_withdrawn=True)

    def _offer(self, *, is_withdrawn: bool) -> None:
        self._database.run(
            "alerts/offer", collector=self._name, since_ns=self._since_ns, is_withdrawn=is_withdrawn
        )
