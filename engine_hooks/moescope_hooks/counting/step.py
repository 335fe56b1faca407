"""One forward pass: holds what the routers chose until it can all be folded at once."""

import torch

from moescope_hooks.counting import extras, tensors
from moescope_hooks.counting.buckets import IGNORED, phase_bucket
from moescope_hooks.counting.clock import Clock
from moescope_hooks.counting.counter import Counter
from moescope_hooks.counting.ledger import Ledger
from moescope_hooks.counting.run import Picks, Run, Tokens
from moescope_hooks.counting.totals import CPU

Tensor = torch.Tensor

_abandoned_clocks: list[object] = []  # stamps may still be written to them


class Step:
    def __init__(self, ledger: Ledger, padding: Tensor | None, phase: str) -> None:
        padding = tensors.plain(padding)
        if padding is not None and padding.dtype != torch.bool:  # an attention mask means the opposite
            raise TypeError(f"padding must be bool, true for tokens to leave out, not {padding.dtype}")
        self.is_captured = ledger.is_capturing()
        self.padding = padding
        self.phase = phase
        self._ledger = ledger
        self._bucket = phase_bucket(phase)
        self._batch = ledger.thread_batch or ledger.shared_batch
        self._runs: list[tuple[Counter, Run]] = []
        self._routers: list[tuple[Counter, extras.RouterSums]] = []
        self._clocks: dict[Counter, Clock | None] = {}
        self._tokens: dict[Counter, Tokens] = {}
        # What the next layer must be like to join the last run.
        self._next_row: int | None = None
        self._kind: object = None

    def add(
        self,
        layer: int,
        ids: Tensor,
        gates: Tensor | None,
        dropped: Tensor | None,
        first_token: int | None,
        is_map: bool = False,
    ) -> None:
        """This runs for every layer of every step, so only a layer that starts a run is checked."""
        is_plain = type(ids) is Tensor and ids.ndim == 2 and (gates is None or type(gates) is Tensor)
        if not is_plain or dropped is not None:
            ids, gates, dropped = tensors.as_picks(ids, gates, dropped)
        row = self._ledger.rows.get(layer, -1)
        kind = (
            (ids.device, ids.shape, ids.dtype, ids.stride(), first_token, is_map),
            gates is not None and (gates.device, gates.shape, gates.dtype, gates.stride()),
            dropped is not None and (dropped.device, dropped.shape, dropped.dtype, dropped.stride()),
        )
        if row != self._next_row or kind != self._kind:
            self._start_run(layer, Picks(ids, gates, dropped), first_token, is_map)
            self._kind = kind
        self._next_row = row + 1
        counter, run = self._runs[-1]
        if counter.is_capturing():
            self._check_capture(counter)
        self._ledger.row_counters[row] = counter
        run.ids.append(counter.hold(ids))
        if gates is not None:
            run.gates.append(counter.hold(gates))
        if dropped is not None:
            run.dropped.append(counter.hold(dropped))

    def add_map(
        self, layer: int, routing_map: Tensor, gates: Tensor | None, dropped: Tensor | None, _: None
    ) -> None:
        self.add(
            layer, *tensors.from_map(routing_map, gates, dropped, self._ledger.shape.ids), None, is_map=True
        )

    def add_expert_choice(
        self, layer: int, token_ids: Tensor, gates: Tensor | None, _: None, tokens: int
    ) -> None:
        picks = tensors.from_expert_choice(token_ids, gates, tokens, self._ledger.shape.ids)
        self.add(layer, *picks, None, is_map=True)

    def add_router(self, layer: int, probabilities: Tensor | None, bias: Tensor | None, *_: None) -> None:
        probabilities, bias = tensors.plain(probabilities), tensors.plain(bias)
        if (either := bias if probabilities is None else probabilities) is None:
            return
        counter = self._counter_on(either.device)
        is_real = None
        if probabilities is not None:
            probabilities = probabilities.detach().flatten(0, -2)
            self._check_tokens(len(probabilities), first_token=None)
            is_real = self._tokens_on(counter).buckets(0, len(probabilities), counter.device) != IGNORED
        sums = extras.sum_router(self._ledger.shape, self._ledger.row(layer), probabilities, is_real, bias)
        self._routers.append((counter, sums))

    def stamp(self, layer: int, expert: int | None, edge: int) -> None:
        row = self._ledger.row(layer)
        if (counter := self._ledger.likely_counter(row)) and (clock := self._clock_on(counter)):
            clock.stamp(row, expert, edge)

    def add_cpu_time(self, layer: int, start_ns: int, end_ns: int) -> None:
        if clock := self._clock_on(self._counter_on(CPU)):
            clock.set_span(self._ledger.row(layer), start_ns, end_ns)

    def is_timed(self) -> bool:
        clocks = [self._clock_on(counter) for counter in self._ledger.counters.values()]
        return not clocks or any(clocks)

    def finish(self, *, count: bool) -> None:
        if (self._runs or any(self._clocks.values())) and self._ledger.is_capturing() != self.is_captured:
            _abandoned_clocks.append(self._clocks)  # joining their stream now would break the capture
            raise RuntimeError("a CUDA graph capture began or ended inside a step; capture whole steps")
        # Clocks finish even in a discarded step: a capture cannot end while a forked stream is open.
        timings = {counter: clock.finish() for counter, clock in self._clocks.items() if clock}
        if not count:
            return
        for counter, run in self._runs:
            timing = timings.get(counter)
            counter.fold(run, self._tokens_on(counter), timing)
            if timing and timing.expert_ns is not None:
                self._add_expert_times(counter, run, timing.expert_ns)
        for counter, sums in self._routers:
            with counter.totals() as totals:
                extras.add_router(totals, sums)

    def _start_run(self, layer: int, picks: Picks, first_token: int | None, is_map: bool) -> None:
        ledger = self._ledger
        row = ledger.row(layer)
        counter = self._counter_on(picks.ids.device)
        ledger.check_placed()
        tensors.check_picks(picks, None if is_map else ledger.declared_top_k, ledger.shape.shared_experts)
        self._check_tokens(len(picks.ids), first_token)
        if not is_map and ledger.declared_top_k is None:
            ledger.top_k = picks.ids.shape[1]
        self._runs.append((counter, Run.like(picks, row, is_map, int(first_token or 0))))

    def _add_expert_times(self, counter: Counter, run: Run, expert_ns: Tensor) -> None:
        buckets = self._tokens_on(counter).buckets(run.first_token, run.shape[0], counter.device)
        with counter.totals() as totals:
            extras.add_expert_times(totals, run.rows, expert_ns, is_real=buckets != IGNORED)

    def _tokens_on(self, counter: Counter) -> Tokens:
        if counter not in self._tokens:
            if (padding := self.padding) is not None:
                if padding.device != counter.device:
                    # An asynchronous copy to the host could be read before it lands.
                    padding = padding.to(counter.device, non_blocking=counter.device.type != "cpu")
                padding = padding.contiguous().view(-1)
            self._tokens[counter] = Tokens(padding, counter.description(self._batch), self._bucket)
        return self._tokens[counter]

    def _clock_on(self, counter: Counter) -> Clock | None:
        self._check_capture(counter)
        if counter not in self._clocks:
            self._clocks[counter] = counter.clock()
        return self._clocks[counter]

    def _counter_on(self, device: torch.device) -> Counter:
        counter = self._ledger.counter_on(device)
        self._check_capture(counter)
        return counter

    def _check_capture(self, counter: Counter) -> None:
        if counter.is_capturing() and not self.is_captured:
            raise RuntimeError("a CUDA graph capture began inside a step; capture whole steps")

    def _check_tokens(self, tokens: int, first_token: int | None) -> None:
        if self.padding is not None and self.padding.numel() != tokens:
            raise ValueError(f"padding has {self.padding.numel()} tokens, but the layer has {tokens}")
        if first_token is None and self._batch and self._batch.tokens > tokens:
            raise ValueError(f"the requests have {self._batch.tokens} tokens, but the layer has {tokens}")
        if first_token is not None and first_token < 0:
            raise ValueError(f"first_token must not be negative, as {first_token} is")
