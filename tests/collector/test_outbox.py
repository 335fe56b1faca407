"""The outbox's table, on each kind of ClickHouse."""

import time

from inbox import alert
from moescope_collector.notify.queueing import table
from moescope_collector.notify.queueing.delivery import Delivery


def test_a_new_leader_reads_what_is_pending_and_what_was_last_told(open_store):
    now_s = int(time.time())

    def made(group, kind, state, ago_s):
        first = Delivery("hook", {"model": group}, kind, (alert(),), now_s - ago_s, due_s=now_s)
        return [first, first.changed(now_s - ago_s, state=state, attempts=1)]

    wanted = [
        made("open", "repeat", "delivered", 8 * 86_400),
        made("open", "resolved", "pending", 5),
        made("closed lately", "resolved", "delivered", 60),
    ]
    others = [
        made("open", "firing", "delivered", 9 * 86_400),
        made("open", "repeat", "dropped", 60),
        made("refused", "firing", "failed", 60),
        made("closed", "firing", "delivered", 3 * 86_400),
        made("closed", "resolved", "delivered", 2 * 86_400),
    ]
    with open_store() as store:
        for version in (1, 0, 1):  # writes that are late, or made twice, change nothing
            table.save(store.database, [each[version] for each in wanted + others])
        loaded = sorted(table.load(store.database), key=lambda each: each.id)
    assert loaded == sorted((each[1] for each in wanted), key=lambda each: each.id)
