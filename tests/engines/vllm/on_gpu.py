"""Runs in the Python of a vLLM with a GPU: serves batches of several sizes, and saves vLLM's own routing."""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    options, output = json.loads(sys.argv[1]), Path(sys.argv[2])
    llm = LLM(**options, enable_return_routed_experts=True)
    sampling = SamplingParams(temperature=0, max_tokens=5, ignore_eos=True)
    requests = []
    for size in (1, 3, 8, 5, 13, 2):
        # Shorter than a cache block, so that none is served from the prefix cache.
        prompts = [{"prompt_token_ids": list(range(2 + row, 4 + row + row % 5))} for row in range(size)]
        for answer in llm.generate(prompts, sampling):
            requests.append((len(answer.prompt_token_ids), answer.outputs[0].routed_experts.tolist()))
        if options.get("enable_sleep_mode"):
            llm.sleep()
            llm.wake_up()
    llm.llm_engine.engine_core.shutdown()
    output.write_text(json.dumps(requests))
