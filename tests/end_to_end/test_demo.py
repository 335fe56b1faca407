import os
import re
import signal
import subprocess

import pytest
import transformers

from inbox import Inbox
from models import tiny_model
from support import MOESCOPE, Collector, environment, moescope, only_message

TOTAL = "SELECT sum(token_count) AS picks FROM moe_expert_trace"


def test_the_tiny_demo_runs_prose_then_code_and_stores_every_token(tmp_path):
    result = moescope(tmp_path, "demo", "--tiny", "--duration", "1", "--port", "0", HF_HUB_OFFLINE="1")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"page is at http://127\.0\.0\.1:\d+/.*on prose.*on code", result.stdout, re.DOTALL)
    tokens = [int(count.replace(",", "")) for count in re.findall(r"([\d,]+) tokens", result.stdout)]
    with Collector(tmp_path) as collector:
        assert collector.rows(TOTAL) == [{"picks": sum(tokens) * 8 * 2}]


@pytest.mark.parametrize(("moment", "has_traffic"), [("The live page", False), ("requests", True)])
def test_ctrl_c_stops_it_cleanly(tmp_path, moment, has_traffic):
    demo = subprocess.Popen(
        [*MOESCOPE, "demo", "--tiny", "--port", "0"],
        env=environment(tmp_path),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert any(moment in line for line in demo.stdout)
    os.killpg(demo.pid, signal.SIGINT)
    output, errors = demo.communicate(timeout=60)  # returns only once the engine has closed its pipes too
    assert (demo.returncode, errors) == (0, "")
    assert ("Hottest experts" in output) == has_traffic
    with Collector(tmp_path) as collector:
        assert (collector.rows(TOTAL)[0]["picks"] > 0) == has_traffic


def test_any_moe_in_a_folder_runs_into_a_collector_that_is_already_up(collector, tmp_path):
    tiny_model("qwen3_moe", vocab_size=384).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    result = collector.run("demo", "--model", str(tmp_path), "--duration", "0.2")
    assert result.returncode == 0, result.stderr
    assert collector.url in result.stdout
    assert collector.counts(str(tmp_path), 3, 8).sum(axis=1).all()


def test_a_dense_model_gets_one_message_before_its_weights_are_needed(collector, tmp_path):
    tiny_model("llama").config.save_pretrained(tmp_path)
    assert "has no Mixture-of-Experts layer" in only_message(collector.run("demo", "--model", str(tmp_path)))


def test_a_missing_folder_gets_one_message(collector, tmp_path):
    assert "no such folder" in only_message(collector.run("demo", "--model", str(tmp_path / "misspelt")))


def test_alerts_arrive_at_the_demos_own_webhook_and_page_nobody_else(tmp_path):
    """A drift takes two minutes, so a rule that fires at once stands in for it."""
    with Inbox() as pager:
        (config := tmp_path / "config.toml").write_text(
            f"""alerts.sql_rules = [{{ name = "Always", sql = "SELECT 1", above = 0 }}]
            notify.receivers = [{{ name = "pager", type = "webhook", url = "{pager.url}" }}]"""
        )
        arguments = ("demo", "--tiny", "--duration", "1", "--port", "0")
        result = moescope(tmp_path, *arguments, MOESCOPE_CONFIG=str(config), HF_HUB_OFFLINE="1")
    assert re.search(r"The webhook received:\s+Always \(warning, firing\)", result.stdout)
    assert (result.stderr, pager.requests) == ("", [])
