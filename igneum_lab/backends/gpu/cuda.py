"""CUDA through CuPy. Memory comes straight from the driver, with no pool to hold on to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cupy import cuda

from ..protocol import DeviceError
from .runtime import Buffer, Runtime


def listing() -> list[dict[str, Any]]:
    try:
        cards = [cuda.runtime.getDeviceProperties(index) for index in range(cuda.runtime.getDeviceCount())]
        cuda.nvrtc.getVersion()
    except cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"CuPy finds no GPU ({error}). Install or update NVIDIA's driver.") from None
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"CuPy cannot load NVRTC ({error}). Install the CUDA toolkit, or the cuda extra.") from None
    return [{"model": card["name"].decode(), "is_gpu": True, "memory": card["totalGlobalMem"]} for card in cards]


class CudaRuntime(Runtime):
    dialect, is_gpu = "cuda", True
    _errors = (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)

    def __init__(self, index: int) -> None:
        super().__init__()
        card = cuda.runtime.getDeviceProperties(index)
        self._index, self._resident_threads = index, card["maxThreadsPerMultiProcessor"]
        self.name, self.model = f"cuda:{index}", card["name"].decode()
        major, minor = divmod(cuda.runtime.driverGetVersion() // 10, 100)
        nvrtc = ".".join(map(str, cuda.nvrtc.getVersion()))
        self.driver = f"CUDA driver {major}.{minor}, NVRTC {nvrtc}, CuPy {cupy.__version__}"
        self.pci_address = cuda.Device(index).pci_bus_id
        self.architecture = f"sm_{card['major']}{card['minor']}"
        self.max_buffer, self.l2_bytes = card["totalGlobalMem"], card["l2CacheSize"]
        self.max_group, self.max_shared = card["maxThreadsPerBlock"], card["sharedMemPerBlockOptin"]
        self.exchanges = []
        with self.step("opening"):
            self._start, self._end, self._queued = cuda.Event(), cuda.Event(), False

    @contextmanager
    def step(self, doing: str) -> Iterator[None]:
        with super().step(doing):
            cuda.runtime.setDevice(self._index)
            yield

    def build_options(self, source: str) -> list[str]:
        # Leaving out the runtime's declarations, which no kernel uses, gives the same binary sooner.
        minimal = ["--minimal"] if cuda.nvrtc.getVersion() >= (12, 4) else []
        return ["-w", f"-arch={self.architecture}", *minimal]

    def compile(self, source: str) -> Any:
        program = cuda.nvrtc.createProgram(source, "igneum.cu", (), ())
        try:
            cuda.nvrtc.compileProgram(program, self.build_options(source))
            binary = cuda.nvrtc.getCUBIN(program)
        except cuda.nvrtc.NVRTCError as error:
            log = cuda.nvrtc.getProgramLog(program)
            raise DeviceError(f"{self.name} ({self.model}) could not compile a kernel: {error}\n{log}") from None
        finally:
            cuda.nvrtc.destroyProgram(program)
        with self.step("loading a kernel"):
            module = cuda.Module()
            module.load(binary)
            return module

    def kernel(self, module: Any, name: str, shared: int = 0) -> Any:
        with self.step(f"loading {name}"):
            function = module.get_function(name)
            if shared:
                cuda.driver.funcSetAttribute(
                    function.ptr, cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared
                )
            return function, shared

    def describe(self, kernel: Any, group: int) -> dict[str, Any]:
        function, shared = kernel
        with self.step("describing a kernel"):
            blocks = cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, group, shared)
            registers = cuda.driver.funcGetAttribute(cuda.driver.CU_FUNC_ATTRIBUTE_NUM_REGS, function.ptr)
        return {"registers": registers, "occupancy": blocks * group / self._resident_threads}

    def enqueue(self, kernel: Any, threads: int, group: int, *arguments: Buffer | int) -> None:
        function, shared = kernel
        values = tuple(np.uint64(a.handle.ptr) if isinstance(a, Buffer) else np.uint32(a) for a in arguments)
        self.start_clock()
        with self.step("launching"):
            function((-(-threads // group), 1, 1), (group, 1, 1), values, shared_mem=shared)

    def start_clock(self) -> None:
        if not self._queued:
            with self.step("launching"):
                self._start.record()
            self._queued = True

    def finish(self, doing: str) -> float:
        self.start_clock()
        self._queued = False
        with self.step(doing):
            self._end.record()
            self._wait(lambda: cuda.runtime.eventQuery(self._end.ptr) != _NOT_READY, doing)
            self._end.synchronize()
            return cuda.get_elapsed_time(self._start, self._end) / 1e3

    def fill(self, buffer: Buffer, byte: int, size: int) -> None:
        with self.step("filling a buffer"):
            cuda.runtime.memset(buffer.handle.ptr, byte, size)

    def free_memory(self) -> int:
        with self.step("asking for free memory"):
            return cuda.runtime.memGetInfo()[0]

    def _allocate(self, size: int) -> Any:
        return cuda.Memory(size)

    def _write(self, buffer: Buffer, array: np.ndarray) -> None:
        cuda.runtime.memcpy(buffer.handle.ptr, array.ctypes.data, array.nbytes, cuda.runtime.memcpyHostToDevice)

    def _read(self, buffer: Buffer, array: np.ndarray, offset: int) -> None:
        cuda.runtime.memcpy(
            array.ctypes.data, buffer.handle.ptr + offset, array.nbytes, cuda.runtime.memcpyDeviceToHost
        )


_NOT_READY = 600  # cudaErrorNotReady. Any other answer ends the wait, and synchronize() reports an error.
