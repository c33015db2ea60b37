"""The little that a GPU's driver must do. Everything about Igneum is written once, above it."""

import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..protocol import DeviceError

HUNG_SECONDS = 300


class Buffer:
    """Device memory, freed when this object goes or its runtime closes."""

    def __init__(self, handle: Any, size: int) -> None:
        self._handle, self.size = handle, size

    @property
    def handle(self) -> Any:
        if self._handle is None:
            raise DeviceError("this memory belongs to a device that has been closed")
        return self._handle

    def free(self) -> None:
        self._handle = None


class Runtime(ABC):
    dialect: str
    name: str
    model: str
    driver: str
    pci_address: str | None
    is_gpu: bool
    max_buffer: int
    max_group: int
    max_shared: int
    l2_bytes: int
    exchanges: list[str]  # the paths between lanes that may work, best first
    _errors: tuple[type[Exception], ...]

    def __init__(self) -> None:
        self._buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()

    @property
    def allocated(self) -> int:
        return sum(buffer.size for buffer in self._buffers)

    def allocate(self, size: int) -> Buffer:
        with self.step(f"allocating {size:,} bytes"):
            buffer = Buffer(self._allocate(max(size, 16)), size)
        self._buffers.add(buffer)
        return buffer

    def upload(self, array: np.ndarray) -> Buffer:
        """A new buffer with the array's contents. The copy is complete when this returns."""
        buffer = self.allocate(array.nbytes)
        if array.size:
            with self.step("uploading"):
                self._write(buffer, np.ascontiguousarray(array))
        return buffer

    def download(self, buffer: Buffer, dtype: type, start: int, count: int) -> np.ndarray:
        array: np.ndarray = np.empty(count, dtype)
        if count:
            with self.step("downloading"):
                self._read(buffer, array, start * array.itemsize)
        return array

    def close(self) -> None:
        for buffer in list(self._buffers):
            buffer.free()
        self._buffers.clear()

    @contextmanager
    def step(self, doing: str) -> Iterator[None]:
        """Give a driver's error the device and step at which it happened."""
        try:
            yield
        except self._errors as error:
            raise DeviceError(self._failure(doing, str(error))) from error

    def _wait(self, done: Callable[[], bool], doing: str) -> None:
        """Poll, so that Ctrl-C works and a kernel that never returns is reported."""
        start = time.perf_counter()
        while not done():
            waited = time.perf_counter() - start
            if waited > HUNG_SECONDS:
                raise DeviceError(self._failure(doing, f"no answer in {HUNG_SECONDS} s"))
            # Spinning times a GPU exactly, but a processor's OpenCL needs the core that it would take.
            if waited > 1 or not self.is_gpu:
                time.sleep(1e-4)

    def _failure(self, doing: str, cause: str) -> str:
        return (
            f"{self.name} ({self.model}) failed while {doing}: {cause}\n"
            "A driver may stay broken after this: restart the Jupyter kernel, or the Python process."
        )

    @abstractmethod
    def build_options(self, source: str) -> list[str]: ...

    @abstractmethod
    def compile(self, source: str) -> Any:
        """A module, past every cache that the Python bindings keep. Threads may call this at once."""

    @abstractmethod
    def kernel(self, module: Any, name: str, shared: int = 0) -> Any:
        """A kernel of the module. `shared` is its dynamic shared memory, which only CUDA has."""

    @abstractmethod
    def describe(self, kernel: Any, group: int) -> dict[str, Any]:
        """What the API knows of a built kernel: `registers`, `occupancy`, `sub_group`."""

    @abstractmethod
    def enqueue(self, kernel: Any, threads: int, group: int, *arguments: Buffer | int) -> None:
        """Queue a launch, rounded up to whole groups. Every int is passed as 32 unsigned bits."""

    @abstractmethod
    def finish(self, doing: str) -> float:
        """Wait for the queued launches, and return their seconds by the device's clock."""

    @abstractmethod
    def fill(self, buffer: Buffer, byte: int, size: int) -> None: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def _allocate(self, size: int) -> Any: ...

    @abstractmethod
    def _write(self, buffer: Buffer, array: np.ndarray) -> None: ...

    @abstractmethod
    def _read(self, buffer: Buffer, array: np.ndarray, offset: int) -> None: ...
