"""What vLLM's requests should be counted as, according to transformers, and what they were counted as."""

from collections import defaultdict

import numpy as np
import torch

from models import EXPERTS, LAYERS, RouterLog, tiny_model

# The smallest that vLLM's CPU backend can split between two ranks.
SIZES = {
    "hidden_size": 64,
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 64,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 0,
}
PROMPTS = {"short": [3, 4, 5, 6, 7], "chunked": list(range(2, 25)), "single": [9]}
OTHER_PROMPTS = {"elsewhere": [40, 30, 20, 10, 50, 60, 33]}
EVERY_RUNNER = ["0.36", "0.30", "0.30-older"]


class Reference:
    def __init__(self, folder):
        self.folder = folder
        self._model = tiny_model("qwen3_moe", **SIZES)
        self._model.save_pretrained(folder)

    def tallies(self, answers):
        """Picks and gate sums, `[layers, experts]`, by request and phase. Each request runs alone."""
        tallies = {}
        for request, answer in answers.items():
            tokens = torch.tensor([answer["prompt"] + answer["tokens"][:-1]])  # the last is never fed back
            with torch.no_grad(), RouterLog(self._model).listening() as log:
                self._model(tokens)
            in_prompt = torch.arange(tokens.shape[1])[None] < len(answer["prompt"])
            tallies[request, "prefill"] = log.tally(in_prompt)
            tallies[request, "decode"] = log.tally(~in_prompt)
        return tallies

    def agrees_with(self, answers):
        """Whether every answer is the greedy one."""
        for answer in answers.values():
            logits = self._model(torch.tensor([answer["prompt"] + answer["tokens"][:-1]])).logits
            if logits[0, len(answer["prompt"]) - 1 :].argmax(1).tolist() != answer["tokens"]:
                return False
        return bool(answers)

    def picks(self, answers):
        return {key: counts.tolist() for key, (counts, _) in self.tallies(answers).items()}


def recorded_picks(collector, model, layers=LAYERS, experts=EXPERTS):
    """`[layers, experts]` by request and phase, as lists."""
    picks = defaultdict(lambda: np.zeros((layers, experts), np.int64))
    for row in collector.trace(model):
        request = row["request_id"].rpartition("-")[0]  # vLLM appends a random part
        picks[request, row["phase"]][row["layer_idx"], row["expert_idx"]] += row["token_count"]
    return {key: counts.tolist() for key, counts in picks.items()}
