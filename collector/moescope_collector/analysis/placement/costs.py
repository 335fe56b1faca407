"""What turns a balance into steps, bytes and money."""

from dataclasses import dataclass

from moescope_collector.errors import UserError

MAX_STEP_TOKENS = 1e9
USUAL_TOP_K = 8
USUAL_TOKENS_PER_GPU = 32  # in a decode step
# By (MoE layers, experts). An expert is three matrices of hidden size x intermediate size.
KNOWN_EXPERTS = {
    (58, 256): ("DeepSeek-V3 in FP8", 3 * 7168 * 2048),
    (60, 384): ("Kimi K2 in FP8", 3 * 7168 * 2048),
    (94, 128): ("Qwen3-235B-A22B in BF16", 3 * 4096 * 1536 * 2),
    (48, 128): ("Qwen3-30B-A3B in BF16", 3 * 2048 * 768 * 2),
}


@dataclass(frozen=True)
class Costs:
    """None is unknown."""

    step_tokens: float | None = None  # in one step, on all GPUs together
    top_k: int | None = None
    moe_share: float | None = None  # of the GPUs' time that goes to MoE layers
    gpu_price: float | None = None  # of one GPU for an hour, in any currency
    expert_mb: float | None = None  # the weights of one expert of one layer

    def __post_init__(self) -> None:
        check_amount("The tokens in a step", self.step_tokens, MAX_STEP_TOKENS)
        check_amount("top-k", self.top_k, 2**16)
        check_amount("The MoE share of a step", self.moe_share, 1)
        check_amount("The price of a GPU", self.gpu_price, 1e9)
        check_amount("The size of an expert", self.expert_mb, 1e6)

    def or_else(self, measured: "Costs") -> "Costs":
        return Costs(**{name: value or getattr(measured, name) for name, value in vars(self).items()})

    def tokens(self, gpus: int) -> int:
        return max(1, round(self.step_tokens or USUAL_TOKENS_PER_GPU * gpus))

    def picks(self, gpus: int) -> int:
        return self.tokens(gpus) * (self.top_k or USUAL_TOP_K)

    def expert_bytes(self, layers: int, experts: int) -> tuple[int | None, list[str]]:
        """And a note, if that is a guess."""
        if self.expert_mb:
            return round(self.expert_mb * 1e6), []
        if known := KNOWN_EXPERTS.get((layers, experts)):
            return known[1], [f"An expert is taken to be {known[1] / 1e6:.1f} MB, as in {known[0]}."]
        return None, []


def check_amount(name: str, value: float | None, most: float) -> None:
    if value is not None and not 0 < value <= most:
        raise UserError(f"{name} must be above 0 and at most {most:,.0f}, not {value}.")
