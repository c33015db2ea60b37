"""A device in a child process with a deadline, since Python can undo neither a crash nor a hang."""

import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from ..backends.device import Device
from ..backends.discovery import open_device, open_for_checks
from ..backends.gpu.device import GpuDevice
from ..backends.protocol import CompileError, DeviceError
from ..common.children import Child, parcel, python_path
from ..design.dataset import Dataset
from ..words.graph import Read

DEADLINE = 300.0
_START_SECONDS = 120.0
_PATIENCE = 20.0
_READS_A_DEADLINE = 2**32  # of the cache, which a slow device makes in that time


class Sandbox:
    """Calls functions of a device in a child, which is replaced whenever it fails.

    `patch` rewrites kernel text, `exchange` forces one OpenCL exchange path, and `wrapper` is a command,
    such as a sanitizer, to run the child under.
    """

    def __init__(
        self,
        device: str,
        *,
        patch: Callable[[str], str] = str,
        exchange: str | None = None,
        deadline: float = DEADLINE,
        wrapper: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.patch, self.exchange, self.deadline = device, patch, exchange, deadline
        self._command = [*wrapper, sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        self._environment = python_path() | dict(environment or {})
        self._child: Child | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(device, *arguments)`. A crash, a hang or a driver's error is a DeviceError."""
        if self._child is None:
            self._child = Child(self._command, environment=self._environment)
            self._finalizer = weakref.finalize(self, self._child.close, _PATIENCE)
            self._ask(self._child, self.name, _START_SECONDS)
        deadline = self.deadline * max([1, *map(_dearness, arguments)])
        return self._ask(self._child, (self.patch, self.exchange, function, arguments), deadline)

    def _ask(self, child: Child, request: Any, deadline: float) -> Any:
        late = threading.Event()

        def give_up() -> None:
            late.set()
            child.kill()

        timer = threading.Timer(deadline, give_up)
        timer.start()
        try:
            child.input.write(_packed(request))
            child.input.flush()
            error, result = pickle.load(child.output)
        except (EOFError, OSError, pickle.UnpicklingError):
            cause = f"hung: no answer in {deadline:g} s" if late.is_set() else f"crashed: it {child.ending()}"
            error = DeviceError(f"{self.name} {cause}. {child.error_tail()[-600:]}".strip())
        except BaseException:
            self.close(patience=0)
            raise
        finally:
            timer.cancel()
        if isinstance(error, DeviceError) and not isinstance(error, CompileError):
            self.close()
        if error:
            raise error
        return result

    def close(self, patience: float = _PATIENCE) -> None:
        """The end of its input ends the child, and lets a wrapper finish its log."""
        child, self._child = self._child, None
        if child:
            self._finalizer.detach()
            child.close(patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _dearness(argument: Any) -> float:
    """The deadlines that it may take to build an argument's dataset."""
    dataset = getattr(argument, "dataset", argument)
    return cache_reads(dataset) / _READS_A_DEADLINE if isinstance(dataset, Dataset) else 0


def cache_reads(dataset: Dataset) -> int:
    """The lines of the cache that building the whole dataset reads."""
    return dataset.words // dataset.recipe.item_words * sum(dataset.item.having(Read).values())


def _packed(request: Any) -> bytes:
    """A user's `seed_words` and `day_key` are needed in the child. Any other Python may stay behind, if it must."""
    try:
        return parcel(request)
    except (pickle.PicklingError, TypeError):
        return pickle.dumps(request)


Target = str | Device | Sandbox


@contextmanager
def sandboxed(device: Target) -> Iterator[Sandbox]:
    """A sandbox for a device or its name. A device that is absent is an error here, not a failed row."""
    if isinstance(device, Sandbox):
        yield device
        return
    name = name_to_check(device) if isinstance(device, str) else device.name
    with Sandbox(name, patch=getattr(device, "patch", str)) as sandbox:
        yield sandbox


def name_to_check(device: str) -> str:
    """The device that a check is about. "auto" keeps to the best card, even if it hashes wrongly or will not open."""
    with open_for_checks(device) as opened:
        return opened.name


def serve() -> None:
    """The child: open the device that is named first, then answer calls until the input ends."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    device: Device | None = None
    paths: list[str] = []
    while requests.peek(1):
        reply: tuple[Exception | None, Any] = None, None
        try:
            request = pickle.load(requests)
            if device is None:
                device = open_device(request).skip_self_test()
                paths = list(device.exchanges)
            else:
                patch, exchange, function, arguments = request
                if isinstance(device, GpuDevice):
                    device.plant(patch)
                    if (wanted := [exchange] if exchange in paths else paths) != device.exchanges:
                        device.exchanges[:] = wanted
                        device.compile_ahead([])  # which drops the kernels that were made for another path
                reply = None, function(device, *arguments)
        except Exception as error:
            reply = error, None
        replies.write(pickle.dumps(reply))
        replies.flush()
    if device:
        device.close()
