"""The demo's model: one from the Hugging Face hub or a folder, or a tiny random one."""

import gc
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import DryRunError
from huggingface_hub.utils.tqdm import disable_progress_bars

from moescope_hooks.adapters.transformers.discovery import find_layout

NEW_TOKENS = 8
FILES = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors", "pytorch_model*.bin"]


class DemoError(Exception):
    """Shown to the user as it is."""


@dataclass(frozen=True)
class DemoModel:
    name: str
    hf_model: Any
    tokenizer: Any

    def generate(self, prompts: list[str], stopping: threading.Event) -> int:
        """Continues the prompts as one padded batch. Returns how many tokens went through the model."""
        batch = self.tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
        mask = batch["attention_mask"].to(self.hf_model.device)
        output = self.hf_model.generate(
            batch["input_ids"].to(mask.device),
            attention_mask=mask,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            pad_token_id=self.tokenizer.pad_token_id,
            stopping_criteria=[
                lambda *_, **__: torch.full((len(mask),), stopping.is_set(), device=mask.device)
            ],
        )
        fed_back = output.shape[1] - mask.shape[1] - 1  # the last new token is never an input
        return int(mask.sum() + fed_back * len(mask))


def tiny() -> DemoModel:
    tokenizer = transformers.ByT5Tokenizer()  # reads bytes, so it needs no files
    config = transformers.AutoConfig.for_model(
        "granitemoe",
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=32,
        num_hidden_layers=8,
        num_attention_heads=4,
        num_local_experts=16,
        num_experts_per_tok=2,
    )
    torch.manual_seed(0)
    hf_model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return DemoModel(
        "tiny-random-moe", hf_model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer
    )


def load(name: str, say: Callable[[str], None]) -> DemoModel:
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise DemoError(f"Cannot load {name}: there is no such folder.")
    transformers.logging.set_verbosity_error()
    no_remote_code = {"trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **no_remote_code)
        with torch.device("meta"):  # so that a model we cannot record is refused before its download
            skeleton = transformers.AutoModelForCausalLM.from_config(config, **no_remote_code)
    except (OSError, ValueError) as error:
        raise _cannot_load(name, error) from None
    find_layout(skeleton)
    try:
        if not Path(name).is_dir():
            _download(name, say)
        say(f"Loading {name}.")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **no_remote_code)
        device_map = "auto" if torch.cuda.is_available() else None
        hf_model = transformers.AutoModelForCausalLM.from_pretrained(
            name, device_map=device_map, **no_remote_code
        )
    except (OSError, ValueError) as error:
        raise _cannot_load(name, error) from None
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return DemoModel(name, hf_model, tokenizer)


def _download(name: str, say: Callable[[str], None]) -> None:
    try:
        with disable_progress_bars():
            # Top-level files only: some repositories hold further copies of the weights in folders.
            files = snapshot_download(name, dry_run=True, allow_patterns=FILES, ignore_patterns="*/*")
    except DryRunError:  # offline: loading will use the cache, or say that it cannot
        return
    if any(file.filename.endswith(".safetensors") for file in files):
        files = [file for file in files if not file.filename.endswith(".bin")]
    if missing := [file for file in files if file.will_download]:
        size = sum(file.file_size or 0 for file in missing)
        say(f"Downloading {name}: {size / 1e9:.2f} GB. Ctrl-C stops it; --tiny needs no download.")
        snapshot_download(name, allow_patterns=[file.filename for file in missing])
        gc.collect()  # the download's progress bars stay open until they are collected


def _cannot_load(name: str, error: Exception) -> DemoError:
    return DemoError(f"Cannot load {name}: {str(error).strip().splitlines()[0]}")
