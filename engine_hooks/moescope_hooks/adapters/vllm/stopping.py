"""Gets the last window out when vLLM stops.

By default, `vllm serve` sends its workers SIGKILL at once. So each recorder keeps a connection to the
launcher, which first asks them all to close: one byte out, and one byte back.
"""

import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from moescope_hooks.adapters.vllm.patches import Patches

if TYPE_CHECKING:
    from moescope_hooks.recorder import Recorder

CLOSE_TIMEOUT_S = 4.0  # where vLLM does wait for a process, it waits 5 s

_listeners: WeakKeyDictionary[Any, socket.socket] = WeakKeyDictionary()  # by CoreEngineProcManager


def ask_before_killing(patches: Patches) -> None:
    """For the launcher."""
    from vllm.v1.engine.utils import CoreEngineProcManager

    patches.wrap(CoreEngineProcManager, "__init__", before=_listen)
    patches.wrap(CoreEngineProcManager, "shutdown", before=_ask_to_close)


def close_at_the_end(worker: Any, recorder: "Recorder") -> None:
    """For a worker, which exits without running atexit."""
    closing = threading.Lock()  # Ctrl-C reaches worker and launcher alike, and both must wait

    def close() -> None:
        with closing:
            recorder.close(CLOSE_TIMEOUT_S)

    def close_when_asked() -> None:
        with socket.socket(socket.AF_UNIX) as launcher, suppress(OSError):  # it may be on another node
            launcher.connect(address)
            if request := launcher.recv(1):
                close()
                launcher.send(request)

    address = _address(worker.vllm_config)
    threading.Thread(target=close_when_asked, name="moescope-stop", daemon=True).start()
    with Patches(recorder.fail) as patches:
        patches.wrap(worker, "shutdown", before=close)


def _listen(manager: Any, *_: Any, vllm_config: Any, **__: Any) -> None:
    if vllm_config.model_config.is_moe:
        listener = socket.socket(socket.AF_UNIX)
        with suppress(OSError):  # only Linux has such addresses
            listener.bind(_address(vllm_config))
            listener.listen()  # the connections wait in its queue until the end
            listener.setblocking(False)
            _listeners[manager] = listener


def _ask_to_close(manager: Any, timeout: float | None = None) -> None:
    """Given any time, workers close by themselves, after their last step."""
    if timeout != 0 or (listener := _listeners.pop(manager, None)) is None:
        return
    deadline = time.monotonic() + CLOSE_TIMEOUT_S
    workers = []
    with listener, ExitStack() as connections:
        with suppress(BlockingIOError):
            while True:
                workers.append(connections.enter_context(listener.accept()[0]))
        for worker in workers:
            with suppress(OSError):
                worker.send(b".")
        for worker in workers:
            with suppress(OSError):
                worker.settimeout(max(0, deadline - time.monotonic()))
                worker.recv(1)


def _address(config: Any) -> str:
    """In Linux's abstract namespace, which leaves no file behind."""
    return f"\0moescope-{config.instance_id}"
