import json

import numpy as np
import pytest

from moescope_collector.analysis.compare import compare
from moescope_collector.analysis.history import History
from moescope_schema.window import Source
from support import make_window, moescope, only_message
from texts import Texts


def history(windows):
    counts = np.array(list(windows))
    return History(np.arange(len(counts)) * 10.0, np.arange(counts.shape[1]), counts)


@pytest.mark.parametrize("spans", [3, 6, 24])
def test_the_same_traffic_is_within_noise_and_a_change_is_not(spans):
    texts, mix = Texts(), {"prose": 0.6, "code": 0.4}
    for _ in range(20):
        before = history(texts.windows(spans, 20, **mix))
        assert compare(before, history(texts.windows(spans, 200, **mix))).excess < 1
    assert compare(before, history(texts.windows(spans, 200, prose=0.2, other=0.8))).excess > 1


def test_files_are_compared_with_no_collector(tmp_path):
    texts = Texts()
    prose, code = (np.array(list(texts.windows(20, **{kind: 1}))) for kind in ("prose", "code"))
    files = {"prose": prose, "both": np.concatenate([prose, code]), "total": code.sum(axis=0, keepdims=True)}
    for name, counts in (files | {"narrow": prose[:, :, :8]}).items():
        np.savez(tmp_path / name, counts=counts.astype(int))

    def run(*names, options=("--json",)):
        return moescope(tmp_path, "compare", *(str(tmp_path / f"{name}.npz") for name in names), *options)

    def verdict(*names):
        return json.loads(run(*names).stdout)["verdict"]

    assert [verdict("prose"), verdict("both"), verdict("prose", "total")] == [
        "same",
        "different",
        "different",
    ]
    assert verdict("total", "total") == "unknown"
    assert "They differ by more than noise" in run("both", options=()).stdout
    assert "single total" in only_message(run("total"))
    assert "32 experts in a layer, and the other 8" in only_message(run("prose", "narrow"))


def test_ranges_replicas_and_revisions_of_the_store(collector, name):
    texts = Texts(layers=3)
    for replica, revision, kind, first_s in [
        ("a", "v1", "prose", 600),
        ("a", "v1", "prose", 300),
        ("b", "v1", "prose", 300),
        ("c", "v2", "code", 300),
    ]:
        collector.send(
            *(
                make_window(
                    name,
                    counts,
                    ago_s=first_s - 20 * index - 30,
                    source=Source(name, 0, stream, revision, replica),
                )
                for index, counts in enumerate(texts.windows(12, **{kind: 1}))
                for stream in [int(texts.random.integers(2**62))]
            )
        )

    def answer(*options):
        result = collector.run("compare", "--model", name, "--last", "5m", "--json", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    assert answer("--revision", "v1")["verdict"] == "same"
    assert answer("--revision", "v1", "--replica", "a", "--against-replica", "b")["verdict"] == "same"
    deploy = answer("--revision", "v2", "--against-revision", "v1")
    assert (deploy["verdict"], deploy["before"]["revision"], deploy["now"]["revision"]) == (
        "different",
        "v1",
        "v2",
    )
    assert answer("--revision", "v2", "--against-revision", "v1", "--against-until", "5m")["differs"]
    assert "--against-until must be" in only_message(collector.run("compare", "--against-until", "lately"))
