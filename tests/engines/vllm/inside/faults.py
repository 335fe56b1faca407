"""Conditions that the plugin must survive and report, and checks that it has left the engine alone."""

from conditions import CPUWorker, around
from vllm.v1.worker.gpu.model_runner import GPUModelRunner


def moved_internals():
    """The last thing that the plugin looks for is missing, until vLLM needs it itself."""
    moved = GPUModelRunner.eplb_state
    del GPUModelRunner.eplb_state

    @around(CPUWorker, "determine_available_memory")
    def _(determine, worker):
        GPUModelRunner.eplb_state = moved
        return determine(worker)


def untapped():
    """Fails the engine if the plugin has wrapped anything that serving runs."""

    @around(CPUWorker, "sample_tokens")
    def _(sample_tokens, worker, *args):
        for part in (worker.model_runner, *worker.get_model().modules()):
            assert not vars(part).keys() & {
                "execute_model",
                "prepare_inputs",
                "_forward_impl",
                "select_experts",
            }
        return sample_tokens(worker, *args)


def unpatched():
    """Fails the engine if the plugin has so much as waited for the model."""

    @around(CPUWorker, "load_model")
    def _(load_model, worker):
        assert "load_model" not in vars(worker)
        load_model(worker)


def fault_in_the_third_step():
    from moescope_hooks.adapters.vllm import batches

    steps = iter(range(2))

    @around(batches, "from_input_batch")
    def _(read, *args):
        if next(steps, None) is None:
            raise RuntimeError("a bug of ours")
        return read(*args)
