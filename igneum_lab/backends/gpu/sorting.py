"""The sorting miner: a huge batch advances one level at a time, and its loads are served slice by slice."""

import time
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ...codegen.schedule import Level
from ...codegen.tiles import LARGEST_SLICE_LOG2, SLICES_LOG2, Plan, Shape, schedule_of
from ...common.threads import each
from ...design.dataset import Dataset, size_text
from ...design.primitives import WORD_MAX
from ...design.program import Program
from ..protocol import DeviceError, Found, Miner, Options
from .miner import GpuMiner, Host
from .runtime import Buffer
from .tools import listed_hits

DEFAULT_MEMORY = 30 * 2**30
MAX_BATCH = 2**29
_PROCESSOR_MEMORY = 2**26  # a processor's OpenCL sorts only to be checked
_USUAL_SHARED = 48 * 2**10  # a group takes more only where three such groups fit a multiprocessor
_SMALLEST_SLICE = 2**18  # bytes
_PROBE_UNITS = 2**20
_STILL_CACHED = 0.85  # of the read rate in the smallest slice


def fitting_shape(device: Host, dataset: Dataset, width: int) -> Shape:
    """A slice takes up to a third of L2: each half of a large L2 keeps its own copy, and state streams through."""
    runtime = device.runtime
    slice_bytes = max(runtime.l2_bytes // 3, _SMALLEST_SLICE)
    if runtime.dialect == "opencl" and runtime.is_gpu:
        slice_bytes = max(slice_bytes, _cached_bytes(device, dataset))
    shared = max(min(runtime.max_shared, _USUAL_SHARED), runtime.max_shared // 3)
    shape = Shape.fitting(dataset, width, slice_bytes, shared, runtime.max_group)
    if shape is None:
        raise DeviceError(
            f"the sorted strategy needs larger groups than {device} has: it runs up to {runtime.max_group} threads "
            f"with {size_text(runtime.max_shared)} of local memory"
        )
    return shape


def _cached_bytes(device: Host, dataset: Dataset) -> int:
    """The largest slice that is read about as fast as the smallest. OpenCL's own figure for a GPU's cache is its L1."""
    sizes = [dataset.log2_words - slices_log2 for slices_log2 in SLICES_LOG2]
    seconds = {}
    for size in (size for size in sizes if LARGEST_SLICE_LOG2 - 2 <= size <= LARGEST_SLICE_LOG2):
        probe = device.probes(replace(dataset, log2_words=size), 1)[-1]
        seconds[4 << size] = min(probe.launch(0, _PROBE_UNITS) for _ in range(3))
    return max((size for size in seconds if _STILL_CACHED * seconds[size] <= seconds[min(seconds)]), default=0)


class Scratch:
    """A batch's state. It lives for one launch only, so a device's sorting miners share it."""

    def __init__(self) -> None:
        self.buffer = Buffer(None, 0)

    def reserve(self, device: Host, size: int) -> Buffer:
        if self.buffer.size < size:
            self.buffer = Buffer(None, 0)  # free the old one first
            device.require("the sorted strategy's batch", size)
            self.buffer = device.runtime.allocate(size)
        return self.buffer


class SortedMiner(GpuMiner):
    def __init__(
        self, device: Host, program: Program, dataset: Dataset, options: Options, shape: Shape | None = None
    ) -> None:
        super().__init__(device, program, dataset)
        if options.group or options.exchange:
            raise ValueError("the sorted strategy shapes its own kernels, so it takes no group or exchange")
        self._dataset = device.stored_buffer(dataset)
        self._scratch = device.shared.setdefault(Scratch, Scratch())
        runtime, start = device.runtime, time.perf_counter()
        made = schedule_of.__wrapped__(program) if options.cold else schedule_of(program)
        shape = shape or fitting_shape(device, dataset, made.width)
        self._plan = plan = Plan(program, dataset, shape, made)

        self.step = shape.parts * shape.runs * shape.tile
        state_bytes = plan.state_bytes(shape.parts * shape.runs)
        step_bytes = state_bytes + 8 * self.step
        room = int(0.9 * (runtime.free_memory() + device.output.buffer.size + self._scratch.buffer.size))
        memory = options.memory or min(DEFAULT_MEMORY if runtime.is_gpu else _PROCESSOR_MEMORY, room)
        if not step_bytes <= memory <= room:
            raise DeviceError(
                f"the sorted strategy needs at least {size_text(step_bytes)} for a batch, and {device} has room for "
                f"{size_text(room)}; it cannot work with {size_text(memory)}"
            )
        steps = min(memory // step_bytes, runtime.max_buffer // max(state_bytes, 9 * self.step), MAX_BATCH // self.step)
        self.capacity = self.first_launch = max(1, steps) * self.step

        def build(level: Level) -> Any:
            module = device.module(plan.source(runtime.dialect, level), cold=options.cold)
            return runtime.kernel(module, "igneum_level", shared=4 * shape.shared_words(level.width))

        self._kernels = each(build, made.levels, None if runtime.is_gpu else 1)
        self.compile_ms = 1e3 * (time.perf_counter() - start)
        self.details = {
            "strategy": "sorted",
            "levels": len(self._kernels),
            "planes": made.planes,
            "slices": shape.slices,
            "sorted_loads": made.sorted_loads,
            "state_bytes_per_hash": round(4 * made.state_words),
            "batch_bytes": self.capacity // self.step * step_bytes,
        }

    def launch(self, base: int, count: int) -> float:
        self._device.output.reserve(count)
        return self._advance(base, count, self._device.output.buffer)

    def below(self, base: int, count: int, target: int, limit: int) -> Found:
        """The last level compares, so only the winners are written."""
        runtime, room = self._device.runtime, max(1, limit)
        hits = runtime.allocate(4 + 12 * room)
        runtime.fill(hits, 0, 4)
        self._advance(base, count, hits, room, target)
        found = int(runtime.download(hits, np.uint32, 0, 1)[0])
        return found, *listed_hits(runtime.download(hits, np.uint32, 1, 3 * min(found, limit)))

    def _advance(self, base: int, count: int, out: Buffer, room: int = 0, target: int = 0) -> float:
        """Take each part through each level in turn. Between two of a part's turns, the others sweep every slice."""
        runtime, shape = self._device.runtime, self._plan.shape
        tiles = -(-count // self.step) * shape.runs  # in each part
        state = self._scratch.reserve(self._device, self._plan.state_bytes(shape.parts * tiles))
        rest: list[Buffer | int] = [base, count, out, room, target & WORD_MAX, target >> 32, *self._job_arguments]
        for turn, (kernel, part) in enumerate(product(self._kernels, range(shape.parts))):
            first_slice = turn * shape.slices // (shape.parts - 1) % shape.slices
            runtime.enqueue(
                kernel, tiles * shape.group, shape.group, self._dataset, state, tiles, part, first_slice, *rest
            )
        return runtime.finish(f"hashing {self.program.seed!r}")

    def differences(self, other: Miner, base: int, count: int) -> int:
        """How many hashes of one whole batch differ from another miner's. They are compared on the device."""
        output = self._device.output
        with self.lock:
            output.reserve(count, poison=True)
            self.launch(base, count)
            own = output.take()
            return sum(output.differences(size, own, offset) for offset, size, _ in other.launches(base, count))
