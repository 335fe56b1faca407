"""Runs in vLLM's Python. Imports vLLM once, then forks an engine for each job on standard input."""

import json
import os
import sys
import traceback
from pathlib import Path

import conditions
import faults
from vllm import LLM, ModelRegistry, SamplingParams


def serve(job, rank):
    """Adds a request before each of the first steps, so that prefill and decode share batches."""
    for condition in job["conditions"]:
        (vars(conditions) | vars(faults))[condition]()
    engine = LLM(**job["options"]).llm_engine
    waiting = list(job["prompts"][rank // job["ranks_per_engine"]].items())
    sampling = SamplingParams(temperature=0, max_tokens=job["new_tokens"], ignore_eos=True)
    answers = {}
    while waiting or engine.has_unfinished_requests():
        if waiting:
            request_id, prompt = waiting.pop(0)
            prompt = prompt if isinstance(prompt, str) else {"prompt_token_ids": prompt}
            engine.add_request(request_id, prompt, sampling)
            engine.has_unfinished_requests()  # data-parallel ranks meet here
        for output in engine.step():
            if output.finished:
                [answer] = output.outputs
                routed = answer.routed_experts
                answers[output.request_id] = {
                    "prompt": output.prompt_token_ids,
                    "tokens": list(answer.token_ids),
                    "text": answer.text,
                    "routed": None if routed is None else routed.tolist(),
                }
    engine.engine_core.shutdown()
    return answers


def fork(job, rank):
    if pid := os.fork():
        return pid
    try:
        folder = Path(job["folder"])
        log = os.open(folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(job["environment"], RANK=str(rank), LOCAL_RANK=str(rank))
        (folder / f"{rank}.json").write_text(json.dumps(serve(job, rank)))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)  # like vLLM's own workers, this skips atexit


# Or vLLM starts one more Python to inspect each.
for architecture in (
    *("GraniteMoeForCausalLM", "Qwen3MoeForCausalLM", "Qwen3ForCausalLM"),
    *("Glm4MoeForCausalLM", "Glm4MoeMTPModel"),
):
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())

for line in sys.stdin:
    job = json.loads(line)
    for pid in [fork(job, rank) for rank in range(job["ranks"])]:
        os.waitpid(pid, 0)
    (Path(job["folder"]) / "done").touch()
