"""The names under which a worker reports."""

import socket
import zlib
from contextlib import suppress
from typing import Any

from torch._C._distributed_c10d import PrefixStore, TCPStore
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
        "replica": _replica(),
        "role": role,
        "rank": rank,
        "ranks": ranks,
        "gpu_id": _gpu_id(worker),
    }


def _replica() -> str:
    """Where the ranks first met. All know it without asking, and no other running replica shares it."""
    store: Any = _get_default_store()
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    if not isinstance(store, TCPStore):  # a file
        return f"{socket.gethostname()}:{zlib.crc32(store.path.encode()):08x}"
    host = socket.gethostname() if store.host in ("127.0.0.1", "::1", "localhost") else store.host
    return f"{host}:{store.port}"


def _gpu_id(worker: Any) -> int:
    """The GPU's number on its machine, whatever CUDA_VISIBLE_DEVICES hides."""
    if worker.device.index is None:
        return int(worker.local_rank)
    with suppress(ValueError):  # that variable may hold UUIDs
        return int(current_platform.device_id_to_physical_device_id(worker.device.index))
    return int(worker.device.index)
