"""Turns each forward pass of a stack of layers into a step of the recorder."""

import random
import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental import sym_node

from moescope_hooks.adapters.transformers.discovery import Stack
from moescope_hooks.adapters.transformers.generation import GenerationWatcher, tokens_of
from moescope_hooks.adapters.transformers.inputs import find_padding, find_phase
from moescope_hooks.adapters.transformers.labels import RowLabels
from moescope_hooks.adapters.transformers.layer import Probe
from moescope_hooks.adapters.transformers.patches import Patches, Wrapper
from moescope_hooks.recorder import Recorder

# The recorder would time every pass on a CPU, which costs about as much as all the counting.
CPU_TIMED_SHARE = 1 / 8

_sampler = random.Random()  # our own, so that the application's seeded sequence is left alone


class Passes:
    """`generation` is given for the stack that `generate()` loops over, and not for an encoder."""

    def __init__(
        self, stack: Stack, recorder: Recorder, labels: RowLabels, generation: GenerationWatcher | None
    ) -> None:
        self._stack = stack
        self._recorder = recorder
        self._labels = labels
        self._generation = generation
        self._ran_on_cpu = self._has_compiled_layers = False
        self._depth = _depth_of(stack.module)
        # Of the pass under way. `picks`: a (layer, Picks) for each that has run eagerly, or None between
        # passes. `is_timed`. `cpu_times`: a (layer, start, end) for each that the shortcut has timed.
        self._thread = threading.local()

    def attach(self, patches: Patches) -> None:
        patches.hook(self._stack.module, self._begin, self._end)
        for index, layer in self._stack.layers.items():
            for probe in layer.probes:
                patches.wrap(probe.module, probe.method, self._wrapper(index, probe))

    def _begin(self, inputs: dict[str, Any]) -> None:
        self._thread.picks = None
        if "continuous_batching" in type(inputs.get("cache")).__module__:
            raise ValueError("generate_batch() is not supported: it runs dummy tokens that no mask marks")
        next_pass = self._generation.take_next_pass() if self._generation else None
        generation_phase = next_pass.phase if next_pass else ""
        padding, phase = None, "prefill"
        if (tokens := tokens_of(inputs)) is not None:
            padding = find_padding(inputs, tokens, next_pass)
            phase = generation_phase or find_phase(inputs, tokens)
            if not is_dynamo_compiling():
                self._labels.describe(tokens, phase)
            elif not generation_phase and self._labels.in_use:  # generate() has described its own passes
                padding = tokens.new_zeros(tokens.shape[:2], dtype=torch.bool) if padding is None else padding
                padding = self._labels.describe_when_run(padding, phase)
        self._recorder.begin_step(padding, phase)
        self._thread.is_timed = not is_dynamo_compiling() and self._should_time()
        self._thread.picks, self._thread.cpu_times = [], []

    def _should_time(self) -> bool:
        is_sampled = not self._ran_on_cpu or _sampler.random() < CPU_TIMED_SHARE
        return is_sampled and self._recorder.is_timing()

    def _wrapper(self, layer: int, probe: Probe) -> Wrapper:
        """Between layers the CPU's caches are cold and every call is dear, so this only keeps the tensors."""
        thread, recorder = self._thread, self._recorder
        read, timed, expert = probe.read, probe.timed, probe.expert
        # Layers that are compiled one by one share their code, unless a constant sets them apart.
        traced_layer = getattr(sym_node, "DynamicInt", int)(layer)

        def note_compiling() -> bool:
            self._has_compiled_layers = True
            return True

        # It runs while tracing. A flag that compiled code read would have each layer compiled twice.
        note_compiling = torch.compiler.assume_constant_result(note_compiling)

        def wrapper(call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
            if (picks := getattr(thread, "picks", None)) is None:  # gradient checkpointing runs layers again
                return call(module, *args, **kwargs)
            is_compiled = is_dynamo_compiling()
            if timed and not is_compiled and thread.is_timed:
                recorder.start_timer(layer, expert)
                output = call(module, *args, **kwargs)
                recorder.stop_timer(layer, expert)
            else:
                output = call(module, *args, **kwargs)
            try:
                if read is not None and (found := read(args, kwargs, output)) is not None:
                    if is_compiled:  # such code reuses its buffers
                        recorder.record(traced_layer, *found)
                        note_compiling()
                    else:
                        picks.append((layer, found))
            except Exception as error:
                recorder.fail(error)
            return output

        def shortcut(call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
            """For the usual layer. Its work comes before the call, which empties the caches again."""
            picks = None if is_dynamo_compiling() else getattr(thread, "picks", None)
            if picks is None or len(args) < 3 or (thread.is_timed and not getattr(args[1], "is_cpu", False)):
                return wrapper(call, module, args, kwargs)
            picks.append((layer, args[1:3]))
            if not thread.is_timed:
                return call(module, *args, **kwargs)
            started = perf_counter_ns()
            output = call(module, *args, **kwargs)
            thread.cpu_times.append((layer, started, perf_counter_ns()))
            return output

        return shortcut if probe.is_given_picks else wrapper

    def _end(self, output: Any) -> None:
        picks, self._thread.picks = getattr(self._thread, "picks", None), None
        if picks is None:
            return
        for layer, found in picks:
            self._recorder.record(layer, *found)
        for span in self._thread.cpu_times:
            self._recorder.add_cpu_time(*span)
        self._recorder.end_step(completed=output is not None)
        if output is not None and not is_dynamo_compiling():
            self._ran_on_cpu = bool(picks) and picks[0][1][0].is_cpu
            if len(picks) < len(self._stack.layers) and self._should_see_every_layer():
                unseen = sorted(self._stack.layers.keys() - {layer for layer, _ in picks})
                self._recorder.warn(f"layers {unseen} are not counted: their experts were never called")

    def _should_see_every_layer(self) -> bool:
        """Training may drop layers, and a model that drafts for itself lowers its depth for a while."""
        module = self._stack.module
        return not (self._has_compiled_layers or module.training or _depth_of(module) != self._depth)


def _depth_of(stack: nn.Module) -> int | None:
    return getattr(getattr(stack, "config", None), "num_hidden_layers", None)
