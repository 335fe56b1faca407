"""One forward pass: holds what the routers chose until it can all be folded at once."""

import torch

from moescope_hooks.counting.counter import Clock, Counter, Run


class Step:
    def __init__(self, padding: torch.Tensor | None, top_k: int | None, capturing: bool) -> None:
        self.runs: list[tuple[Counter, Run]] = []
        self._padding = padding
        self._top_k = top_k
        self._capturing = capturing
        self._clocks: dict[Counter, Clock | None] = {}
        self._continuation: object = None  # what the next layer must look like to join the last run

    def add(self, counter: Counter, row: int, ids: torch.Tensor, gates: torch.Tensor | None) -> None:
        """`ids` and `gates` are `[tokens, top_k]`. This runs for every layer, so it checks only new runs."""
        kind = (counter, ids.shape, ids.dtype, None if gates is None else (gates.shape, gates.dtype))
        if (row, kind) != self._continuation:
            self._check_capture(counter)
            self._check_tensors(ids, gates)
            self.runs.append((counter, Run(row)))
        self._continuation = (row + 1, kind)
        run = self.runs[-1][1]
        run.ids.append(counter.hold(ids))
        if gates is not None:
            run.gates.append(counter.hold(gates.detach() if gates.requires_grad else gates))

    def stamp(self, counter: Counter, row: int, edge: int) -> None:
        if counter not in self._clocks:
            self._check_capture(counter)
            self._clocks[counter] = counter.clock()
        if clock := self._clocks[counter]:
            clock.stamp(row, edge)

    def finish(self, *, count: bool) -> None:
        # Clocks finish even in a discarded step: a capture cannot end while a forked stream is open.
        stamps = {counter: clock.finish() for counter, clock in self._clocks.items() if clock}
        if count:
            for counter, run in self.runs:
                counter.fold(run, self._padding_on(counter.device), stamps.get(counter))

    def _padding_on(self, device: torch.device) -> torch.Tensor | None:
        if self._padding is None:
            return None
        # An asynchronous copy to the host could be read before it lands.
        return self._padding.to(device, non_blocking=device.type != "cpu").reshape(-1).contiguous()

    def _check_capture(self, counter: Counter) -> None:
        if counter.is_capturing() and not self._capturing:
            raise RuntimeError("a CUDA graph capture began inside a step; capture whole steps")

    def _check_tensors(self, ids: torch.Tensor, gates: torch.Tensor | None) -> None:
        if ids.is_floating_point() or ids.dtype == torch.bool:
            raise TypeError(f"expert_ids must be integers, not {ids.dtype}")
        if ids.ndim != 2 or not ids.shape[1] or self._top_k not in (None, ids.shape[1]):
            raise ValueError(f"expert_ids must be [tokens, {self._top_k or 'top_k'}], not {list(ids.shape)}")
        if gates is not None and (gates.shape, gates.device) != (ids.shape, ids.device):
            raise ValueError(
                f"gate_weights is {list(gates.shape)} on {gates.device}, "
                f"but expert_ids is {list(ids.shape)} on {ids.device}"
            )
        if self._padding is None:
            return
        if self._padding.dtype != torch.bool:  # an attention mask means the opposite
            raise TypeError(f"padding must be bool, true for tokens to leave out, not {self._padding.dtype}")
        if self._padding.numel() != len(ids):
            raise ValueError(f"padding has {self._padding.numel()} tokens, but expert_ids has {len(ids)}")
