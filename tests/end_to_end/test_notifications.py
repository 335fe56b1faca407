"""From a window, through `moescope serve` and a SQL rule, to the receivers."""

from standardwebhooks import Webhook

from inbox import Inbox
from support import Collector, make_window, wait_until

CONFIG = """
[[alerts.sql_rules]]
name = "OddWindows"
sql = "SELECT model, uniqExact(timestamp) % 2 AS value FROM moe_expert_trace GROUP BY model"
above = 0
every = "1s"

[[notify.receivers]]
name = "pager"
type = "pagerduty"
url = "{url}"
routing_key = "key"
"""


def test_a_kill_with_a_delivery_under_way_loses_nothing_and_repeats_nothing_else(tmp_path):
    def deliveries(collector):
        rows = collector.rows("SELECT receiver, kind, state FROM moe_deliveries ORDER BY ALL")
        return [" ".join(row.values()) for row in rows]

    with Inbox(202) as pager, Inbox("hang") as hook:
        config, data = tmp_path / "moescope.toml", tmp_path / "data"
        config.write_text(CONFIG.format(url=pager.url))
        settings = {"MOESCOPE_CONFIG": str(config), "MOESCOPE_WEBHOOK_URL": hook.url}
        with Collector(data, **settings) as collector:
            collector.send(make_window("tiny", [[1, 1]], ago_s=1))
            wait_until(lambda: hook.requests and "pager firing delivered" in deliveries(collector))
            assert "default-webhook firing pending" in deliveries(collector)
            collector.process.kill()

        hook.reply = 200
        with Collector(data, **settings) as collector:
            hook.wait(1)
            collector.send(make_window("tiny", [[1, 1]]))  # the second window ends the alert
            expected = [
                f"{receiver} {kind} delivered"
                for receiver in ("default-webhook", "pager")
                for kind in ("firing", "resolved")
            ]
            wait_until(lambda: deliveries(collector) == expected)
            assert (
                'notifications_total{receiver="pager",state="delivered"} 1.0'
                in collector.http.get("/metrics").text
            )

    assert [each.json["event_action"] for each in pager.requests] == ["trigger", "resolve"]
    cut, (firing, resolved) = hook.requests[0], hook.accepted
    assert firing.headers["webhook-id"] == cut.headers["webhook-id"]
    assert firing.json["alerts"] == cut.json["alerts"]
    verifier = Webhook((data / "webhook-secret").read_text().strip())
    bodies = [verifier.verify(each.body, dict(each.headers)) for each in (firing, resolved)]
    assert [body["status"] for body in bodies] == ["firing", "resolved"]
    assert bodies[0]["groupLabels"] == {"alertname": "OddWindows", "model": "tiny"}
    assert bodies[0]["alerts"][0]["startsAt"] == bodies[1]["alerts"][0]["startsAt"]
