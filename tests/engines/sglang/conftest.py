import pytest
import transformers
from safetensors.torch import load_file, save_file

from engines.common import recording_into
from engines.sglang.harness import EXACT_OPTIONS, EXPERTS, PROMPTS, TOP_K, Engines, generation, save_model


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """Layers 0 to 2 are MoE."""
    return save_model(
        tmp_path_factory.mktemp("qwen"),
        transformers.Qwen3MoeConfig,
        num_hidden_layers=3,
        head_dim=64,
        moe_intermediate_size=64,
        num_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
    )


@pytest.fixture(scope="session")
def deepseek(tmp_path_factory):
    """Layer 0 is dense, 1 and 2 are MoE with a shared expert, and 3 is for multi-token prediction."""
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0, "original_max_position_embeddings": 256}
    folder = save_model(
        tmp_path_factory.mktemp("deepseek"),
        transformers.DeepseekV3Config,
        num_hidden_layers=4,
        num_nextn_predict_layers=1,
        first_k_dense_replace=1,
        moe_layer_freq=1,
        moe_intermediate_size=32,
        n_routed_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
        n_group=2,
        topk_group=1,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
        rope_parameters=yarn,
        **dict.fromkeys(
            ("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 16
        ),
    )
    # transformers has no such layer, so the last one becomes it.
    config = transformers.AutoConfig.from_pretrained(folder)
    config.num_hidden_layers = 3
    config.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    for norm in ("enorm", "hnorm", "shared_head.norm"):
        weights[f"model.layers.3.{norm}.weight"] = weights["model.norm.weight"].clone()
    weights["model.layers.3.eh_proj.weight"] = weights["lm_head.weight"].T.contiguous()
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def sglang_engines(tmp_path_factory):
    engines = Engines(tmp_path_factory)
    yield engines
    engines.close()


@pytest.fixture
def serve(sglang_engines, qwen, collector, name):
    """Runs an `sglang.Engine` that records under `name`, through the batches, and shuts it down."""

    def run(*batches, model=qwen, conditions=(), environment=None, exact=True, **options):
        environment = recording_into(collector) | (environment or {})
        options = (
            {"model_path": str(model), "served_model_name": name} | (EXACT_OPTIONS if exact else {}) | options
        )
        batches = [{"return_routed_experts": exact} | batch for batch in batches or [generation(PROMPTS)]]
        return sglang_engines.run(batches, environment, conditions, options)

    return run


@pytest.fixture(scope="session")
def unrecorded(sglang_engines, qwen):
    """The same prompts, without MOESCOPE_URL."""
    return sglang_engines.run(
        [generation(PROMPTS)], {}, ["note_hooks"], {"model_path": str(qwen)} | EXACT_OPTIONS
    )
