"""The sorting miner: a huge batch advances one level at a time, and its loads are served slice by slice."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from ...codegen import emit
from ...codegen.schedule import Costs, Level, schedule
from ...core.dataset import Dataset, size_text
from ...core.program import Program
from ..cpu.engine import core_count
from ..protocol import DeviceError, Miner, Options

if TYPE_CHECKING:
    from .device import GpuDevice

DEFAULT_MEMORY = 32 * 2**30
MAX_BATCH = 2**29
MAX_SLICES_LOG2 = 8


@dataclass(frozen=True)
class Shape:
    """The kernels' geometry. `docs/miners.md` says how the defaults were chosen."""

    slices_log2: int
    group: int = 512
    passes: int = 2  # of four nonces a thread
    resident: int = 2  # groups on one multiprocessor, which bounds a thread's registers
    runs: int = 2  # that a warp of the gather serves together
    depth: int = 4  # loads in flight for each thread and run
    halves: int = 1

    @property
    def tile(self) -> int:
        return 4 * self.group * self.passes


class SortedMiner(Miner):
    def __init__(
        self, device: "GpuDevice", program: Program, dataset: Dataset, options: Options,
        shape: Shape | None = None, costs: Costs | None = None,
    ) -> None:  # fmt: skip
        super().__init__(program, dataset, device.output, partial(device.judge, dataset))
        runtime = device.runtime
        self._device, self._stored = device, device.stored(dataset)
        self.shape = shape = shape or Shape(_slices_log2(device, dataset))
        costs = costs or Costs()
        start = time.perf_counter()
        graph = emit.unrolled(program)
        self.schedule = plan = schedule(graph, costs)
        values: dict[str, Any] = {"program": program, "dataset": dataset, "graph": graph, "schedule": plan}

        def build(level: Level | None) -> Any:
            source = emit.source(runtime.dialect, "sorted.j2", group=shape.group, shape=shape, level=level, **values)
            module = device.module(source, cold=options.cold)
            return runtime.kernel(module, "igneum_level", 4 * level.width * shape.tile) if level else runtime.kernel(module, "igneum_gather")

        with ThreadPoolExecutor(core_count() if runtime.dialect == "cuda" else 1) as pool:
            self._gather, *self._levels = pool.map(build, [None, *plan.levels])
        self.compile_ms = 1e3 * (time.perf_counter() - start)
        self._sizes = [4 * plan.planes * shape.tile, 4 * plan.width * shape.tile, 2 * plan.width * shape.tile, 4 << shape.slices_log2]
        tile_bytes = sum(self._sizes) + 8 * shape.tile
        self._unit = shape.runs * shape.halves
        budget = min(options.memory or DEFAULT_MEMORY, int(0.9 * runtime.free_memory()) + device.output.buffer.size)
        tiles = min((budget - 4 * dataset.words - 4 * dataset.cache_words) // tile_bytes, MAX_BATCH // shape.tile) // self._unit * self._unit
        if tiles <= 0:
            raise DeviceError(f"{size_text(budget)} is too little")
        self.capacity = self.first_launch = tiles * shape.tile
        self._state: list[Any] = []
        self._tiles = 0
        self.details |= {"strategy": "sorted", "levels": len(plan.levels), "planes": plan.planes, "sorted_loads": plan.sorted_loads, "state_words": plan.state_words}

    def launch(self, base: int, count: int, profile: Any = None) -> float:
        runtime, shape, output = self._device.runtime, self.shape, self._device.output
        tiles = -(-count // (shape.tile * self._unit)) * shape.runs
        output.reserve(count)
        if tiles > self._tiles:
            self._state = []
            self._state, self._tiles = [[runtime.allocate(size * tiles) for size in self._sizes] for _ in range(shape.halves)], tiles
        dataset = self._stored.buffer
        waiting = False
        for level, kernel in zip(self.schedule.levels, self._levels):
            for half, state in enumerate(self._state):
                other = self._state[half - 1]
                runtime.enqueue(kernel, tiles * shape.group, shape.group, dataset, *state, tiles, output.buffer, base, half * tiles * shape.tile, other[1], other[3], int(waiting))
                waiting = bool(level.requests)
                if profile is not None: profile[0] += runtime.finish("")
            if shape.halves == 1 and waiting:
                runtime.enqueue(self._gather, (32 * tiles << shape.slices_log2) // shape.runs, 256, dataset, state[1], state[3], tiles)
                if profile is not None: profile[1] += runtime.finish("")
        return runtime.finish(f"hashing {self.program.seed!r}")


def _slices_log2(device: "GpuDevice", dataset: Dataset) -> int:
    return 6
