"""The names under which a worker reports."""

import socket
from contextlib import suppress
from typing import Any

import torch
from torch.distributed.distributed_c10d import _get_default_store
from vllm.distributed import get_dp_group, get_tp_group, get_world_group
from vllm.platforms import current_platform


def identity_of(worker: Any, role: str) -> dict[str, Any]:
    """As options of a Recorder."""
    config = worker.vllm_config.model_config
    world, data, tensor = get_world_group(), get_dp_group(), get_tp_group()
    rank, ranks = world.rank, world.world_size
    if role == "draft":  # only the last pipeline stage has the draft model
        rank = data.rank_in_group * tensor.world_size + tensor.rank_in_group
        ranks = data.world_size * tensor.world_size
    return {
        "model": config.served_model_name,
        "revision": config.revision or getattr(config.hf_config, "_commit_hash", None) or "",
        "replica": _replica(worker),
        "role": role,
        "rank": rank,
        "ranks": ranks,
        "gpu_id": _gpu_id(worker),
    }


def propose_replica(worker: Any) -> None:
    """Before the model loads, so that rank 0's name is there when the others ask."""
    if get_world_group().rank == 0:
        _replica(worker)


def _replica(worker: Any) -> str:
    """The first name offered in the store where the ranks met. All agree on it, and none waits for it."""
    name = socket.gethostname()
    if worker.device.type == "cuda":  # containers may share a host name, and each have a GPU 0
        name += f":GPU-{str(torch.cuda.get_device_properties(worker.device).uuid)[:8]}"
    store: Any = _get_default_store()
    return str(store.compare_set("moescope/replica", "", name).decode())


def _gpu_id(worker: Any) -> int:
    """The GPU's number on its machine, whatever CUDA_VISIBLE_DEVICES hides."""
    if worker.device.index is None:
        return int(worker.local_rank)
    with suppress(ValueError):  # that variable may hold UUIDs
        return int(current_platform.device_id_to_physical_device_id(worker.device.index))
    return int(worker.device.index)
