"""A GPU to capture graphs on: the real one, or else a stand-in that runs the same code on the CPU.

The stand-in keeps what matters to the hooks. A capture runs no kernel, a replay runs no hook,
addresses stay fixed, and a forked stream must be joined. It says nothing about CUDA itself.
"""

import time
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves


class RealGpu:
    device = "cuda"

    def __init__(self):
        self.pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def capture(self):
        """Yields the function that replays the graph."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self.pool):
            yield graph.replay


class StandInGpu:
    device = "cpu"

    def __init__(self, monkeypatch):
        from moescope_hooks.counting import cuda, kernels, ledger

        self.graph = None
        self.stream = Stream()
        replacements = {
            "Stream": lambda *_, **__: Stream(),
            "current_stream": lambda _: self.stream,
            "default_stream": lambda _: self.stream,
            "device": nullcontext,
            "stream": nullcontext,
            "set_device": lambda _: None,
            "synchronize": lambda _: None,
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: self.graph is not None,
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        monkeypatch.setattr("moescope_hooks.recorder.dispatch_modes", lambda: 0)  # a capture here is one
        monkeypatch.setattr(ledger, "_new_counter", cuda.CudaCounter)
        monkeypatch.setattr(cuda, "_pinned", torch.clone)
        monkeypatch.setattr(cuda, "_allow_waiting_during_captures", lambda: None)
        monkeypatch.setattr(kernels, "fold", partial(self.launch, kernels.fold))
        monkeypatch.setattr(kernels, "stamp", partial(self.launch, stamp))

    def launch(self, kernel, *arguments):
        if self.graph is not None:
            return self.graph.work.append(partial(kernel, *arguments))
        with _disable_current_modes():
            return kernel(*arguments)

    @contextmanager
    def capture(self):
        self.graph = Graph()
        self.stream.forks.clear()
        try:
            with self.graph as graph:
                yield graph.replay
            assert not self.stream.forks, "the capture ended with a stream that was not joined"
        finally:
            self.graph = None


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.work = []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        run = partial(operator, *args, **kwargs or {})
        if operator.is_view:
            return run()
        if operator._schema.is_mutable:
            self.work.append(run)
            return args[0]
        result = run()
        assert all(isinstance(each, torch.Tensor) for each in tree_leaves(result)), f"{operator} would wait"
        self.work.append(lambda: torch._foreach_copy_(tree_leaves(result), tree_leaves(run())))
        return result

    def replay(self):
        for run in self.work:
            run()


class Stream:
    def __init__(self):
        self.forks = set()

    def wait_stream(self, other):
        if other in self.forks:
            self.forks.remove(other)
        else:
            other.forks.add(self)

    def record_event(self):
        return object()

    def wait_event(self, _):
        pass

    def synchronize(self):
        pass


def stamp(stamps, index):
    stamps[index] = time.perf_counter_ns()
