"""What a user does with each install."""

import re
from posixpath import basename

from moescope_dashboards import INDEX, page_files
from support import make_window

HOOK_A_MODEL = """
import sys, torch, transformers
from moescope_hooks import instrument

sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 4}
config = transformers.MixtralConfig(num_hidden_layers=3, num_local_experts=8, num_experts_per_tok=2, **sizes)
model = transformers.MixtralForCausalLM(config).eval()
with instrument(model, model=sys.argv[1], endpoint=sys.argv[2]), torch.no_grad():
    model(torch.arange(5)[None])
"""
CACHE_A_DECISION = """
import sys
from moescope_cache import RoutingCache

with RoutingCache(sys.argv[1], timeout_s=10) as cache:
    cache.put(embedding=[3, 4, 0], model="coder", confidence=0.8)
    print(cache.lookup(embedding=[3, 4, 0]).model)
"""


def hook_a_model(environment, collector, name, url=None, **variables):
    result = environment.run("python", "-c", HOOK_A_MODEL, name, url or collector.url, **variables)
    assert result.returncode == 0, result.stderr
    assert "moescope" not in result.stderr
    assert collector.counts(name, 3, 8).sum(axis=1).tolist() == [5 * 2] * 3


def serve_the_page_and_sql(environment):
    with environment.collector() as collector:
        collector.send(make_window("mine", [[3, 5]]))
        total = "SELECT sum(token_count) FROM moe_expert_trace"
        assert environment.output("moescope", "sql", total, "--format", "TSV") == "8\n"
        assert "mine" in environment.output("moescope", "hot")
        page = collector.http.get("/").raise_for_status().text
        assets = page_files().keys() - {INDEX}
        assert {"page.js"} < set(map(basename, re.findall(r'"assets/[^"]*', page))) <= assets
        for name in assets:
            assert collector.http.get(f"/assets/{name}").raise_for_status().content


def run_the_demo(environment):
    output = environment.output("moescope", "demo", "--tiny", "--duration", "1", "--port", "0")
    assert re.search(r"on prose.*on code", output, re.DOTALL)
