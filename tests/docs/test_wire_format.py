import sys

from manual import example, shell
from support import ROOT


def test_the_metric_sent_with_curl_is_stored(collector, name, tmp_path):
    script = example("wire-format", "sh").replace("http://127.0.0.1:4318", collector.url)
    shell(script.replace("my-model", name), collector.data, tmp_path, no_proxy="127.0.0.1")
    assert collector.counts(name, 1, 8).tolist() == [[0, 0, 0, 40, 0, 0, 0, 0]]


def test_a_window_built_from_the_specification_alone_is_stored(collector):
    shell(f"'{sys.executable}' examples/send_window.py", collector.data, ROOT, MOESCOPE_URL=collector.url)
    rows = collector.trace("by-hand")
    assert collector.counts("by-hand", 5, 4)[3:].tolist() == [[5, 0, 3, 2], [1, 1, 4, 4]]
    assert (rows[0]["gate_score"], rows[0]["latency_us"], rows[-1]["latency_us"]) == (0.6, 100, None)
