"""A GPU as a device: a kernel is compiled for each program, as a miner would compile it."""

import secrets
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np

from ...codegen import emit
from ...codegen.lowering import Tuning, lowered
from ...codegen.rounds import nonces_a_thread
from ...common.arguments import NotApplicable
from ...common.limits import core_count
from ...common.status import progress
from ...common.threads import on_all_cores, wait_for_all_but
from ...design.dataset import Dataset
from ...design.primitives import LANES, LINE_WORDS, Hashes, Words
from ...design.program import Program, ProgramBatch
from ...design.shares import zero_job
from ..cpu.engine import KEPT_MACHINES, compiled_stages, shared_cache
from ..cpu.verifier import Verifier
from ..device import Device, exclusive
from ..protocol import (
    CHECKSUM_BLOCK,
    EXCHANGES,
    POISON,
    PROBE_READS,
    QUIET_SECONDS,
    DeviceError,
    Judge,
    Memory,
    Miner,
    Options,
    Pace,
    Probe,
    Shortcut,
)
from ..self_test import passes
from .census import take_census
from .miner import DirectMiner, job_arguments
from .runtime import Buffer, Runtime
from .tools import PROBE_SHAPES, GpuMemory, GpuOutput, GpuProbe

_MODULES = 64  # that stay compiled
_SCHEDULES = 32  # that `schedule_of` keeps
_ITEM_ROUNDS_A_LAUNCH = 2**25
_SEGMENTS_A_LAUNCH = 2**16
_LAUNCHES_A_REPORT = 16
_SHARING_GROUP = 128  # such threads have many registers, and more of them fit a multiprocessor in small groups


@dataclass(frozen=True)
class Built:
    """A hash kernel, what is known of it, its source, and the seconds that it took."""

    kernel: Any
    details: dict[str, Any]
    source: str
    seconds: float


class GpuDevice(Device):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.name, runtime.model, runtime.driver)
        self.runtime, self.max_buffer, self.pci_address = runtime, runtime.max_buffer, runtime.pci_address
        self.is_gpu, self.exchanges, self.memory_bytes = runtime.is_gpu, runtime.exchanges, runtime.memory_bytes
        self.group = min(256, runtime.max_group)
        self.patch: Callable[[str], str] = str
        self.tuning = Tuning() if self.is_gpu else Tuning(in_flight=1)  # more would only slow a processor's compiler
        self._module = lru_cache(maxsize=_MODULES)(runtime.compile)
        self._tool = lru_cache(maxsize=None)(self._load_tool)
        self._ahead: dict[tuple[Program, Dataset, Options], Future[Built]] = {}
        self.shared: MutableMapping[type, Any] = weakref.WeakValueDictionary()  # among miners, while one lives
        self.output = GpuOutput(runtime, self._tool, self.group)

    def plant(self, patch: Callable[[str], str]) -> None:
        """From now on, pass all kernel text through `patch`. This is how faults are planted."""
        if patch != self.patch:
            self.patch = patch
            self.release()
            self._tool.cache_clear()
            self._ahead.clear()

    def module(self, source: str, *, cold: bool = False) -> Any:
        """Compile, or take from this device's cache. A cold compile is new to the driver's caches too."""
        if cold:
            return self.runtime.compile(f"{self.patch(source)}\nKERNEL cold_{secrets.token_hex(8)}() {{}}\n")
        return self._module(self.patch(source))

    def shaped_kernel(
        self,
        write: Callable[..., str],
        options: Options,
        clock: Callable[[], float] = time.perf_counter,
        usual_group: int | None = None,
    ) -> Built:
        """Build `igneum_hash` from `write(group=, exchange=)`, on the best exchange path that is right for it."""
        runtime, start = self.runtime, clock()
        if options.exchange not in (None, *self.exchanges):
            offered = ", ".join(self.exchanges) or "only warp shuffles"
            raise DeviceError(f"{self} has no exchange path {options.exchange!r}; it offers {offered}")
        if options.group and options.group > runtime.max_group:
            raise DeviceError(f"{self} runs groups of up to {runtime.max_group} threads, not {options.group}")
        width = None
        for path in [options.exchange] if options.exchange else self.exchanges or ["warp"]:
            shuffles = path in ("khr", "intel")
            group = options.group or ((usual_group or self.group) if path in ("warp", "ptx") else LANES)
            if shuffles and group != LANES:
                continue
            source = write(group=group, exchange=EXCHANGES.index(path) if path in EXCHANGES else 0)
            kernel = runtime.kernel(self.module(source, cold=options.cold), "igneum_hash")
            details = {"group": group, "exchange": path, **runtime.describe(kernel, group)}
            width = details.get("sub_group")
            if not shuffles or width == LANES:
                return Built(kernel, details, self.patch(source), clock() - start)
        raise DeviceError(
            f"the {path} exchange needs a group and sub-groups of exactly 32, but on {self} the group "
            f"is {group}" + (f" and the built kernel's sub-groups have {width}" if width else "")
        )

    def _compile(self, program: Program, dataset: Dataset, options: Options) -> Miner:
        if options.threads:
            raise DeviceError(f"threads is an option of the cpu backend; {self} takes group")
        if options.strategy in ("merged", "sorted") and not emit.can_unroll(program, dataset):
            raise NotApplicable(
                f"the {options.strategy} strategy rearranges loads of words and lines from a dataset whose size is a "
                f"power of two, and {program.design.name} on this dataset has other reads or another size"
            )
        if options.strategy == "sorted":
            from .sorting import SortedMiner  # on demand, since its annealer needs Numba

            return SortedMiner(self, program, dataset, options)

        memory = self._memory_read(dataset, options)
        take = self._ahead.pop if options.cold else self._ahead.get  # each cold compile reports a time of its own
        ordered = take((program, dataset, replace(options, cold=True)), None)
        built = ordered.result() if ordered else self.hash_kernel(program, dataset, options)
        start = time.perf_counter()
        miner = DirectMiner(self, program, dataset, built.kernel, built.details, memory)
        miner.details["strategy"] = options.strategy
        miner.launch(0, LANES)  # some drivers finish compiling at the first launch
        miner.compile_ms = 1e3 * (built.seconds + time.perf_counter() - start)
        return miner

    @exclusive
    def compile_ahead(self, orders: Iterable[tuple[Program, Dataset, Mapping[str, Any]]]) -> None:
        """Each compile is cold, and reports its own processor time. One that fails is left for `compile` to report.

        The last few go on after this returns, since one long kernel would keep the other cores and the card idle.
        """
        if not self.is_gpu:  # a processor's OpenCL compiles one kernel at a time, and at its first launch
            return
        keys = list(
            dict.fromkeys((p, dataset, replace(Options(**options), cold=True)) for p, dataset, options in orders)
        )
        to_sort = [p for p, dataset, options in keys if options.strategy == "sorted" and emit.can_unroll(p, dataset)]
        keys = [key for key in keys if key[2].strategy in ("direct", "merged")]
        for program, dataset, _ in keys:
            self._ready(program, dataset)
        # The slowest start first: shortcuts, and then the longest programs.
        new = [key for key in keys if key not in self._ahead]
        new.sort(key=lambda key: (key[2].shortcut is None, -len(key[0].code)))
        datasets = dict.fromkeys((dataset, (options.shortcut or Shortcut()).keep_every) for _, dataset, options in new)
        chores: list[Callable[[], object]] = [partial(self._load_judge, *key[:2]) for key in new[-1:]]
        machines = dict.fromkeys((program.machine, bool(dataset.exact_words)) for program, dataset, _ in new)
        chores += [partial(compiled_stages, *judged) for judged in islice(machines, KEPT_MACHINES)]
        chores += [partial(_schedule, program) for program in to_sort[:_SCHEDULES]]
        chores += [partial(self._load_builders, *wanted) for wanted in islice(datasets, _MODULES // 4)]
        with on_all_cores() as start:
            begun = [start(chore) for chore in chores]
            kernels = {key: start(self.hash_kernel, *key, time.thread_time) for key in new}
            wait(begun)  # they run Python, which would disturb a timing
            wait_for_all_but(core_count() // 4, kernels.values())
        self._ahead = {key: kernels.get(key) or self._ahead[key] for key in keys}

    def _load_judge(self, program: Program, dataset: Dataset) -> None:
        self.judge(dataset).hash_warps(program, [0])  # its engine is compiled at its first use

    def _load_builders(self, dataset: Dataset, keep_every: int) -> None:
        """Leave the kernels that fill the cache and the dataset among the compiled modules."""
        if dataset.has_cache and not dataset.recipe.sequential:
            self._dataset_kernel("igneum_cache_fill", dataset, keep_every=keep_every)
        if not dataset.closed_form:
            self._dataset_kernel("igneum_build", dataset, tuned=True)

    def hash_kernel(
        self, program: Program, dataset: Dataset, options: Options, clock: Callable[[], float] = time.perf_counter
    ) -> Built:
        values: dict[str, Any] = {"merged": options.strategy == "merged", "shortcut": options.shortcut is not None}
        if options.shortcut and not dataset.closed_form:
            tuned, words = options.shortcut.tuned, options.shortcut.stored_words(dataset)
            values |= {"tuned": tuned, "keep_every": options.shortcut.keep_every, "stored_words": words}
            if tuned and words and self.is_gpu and program.machine.plain:
                values["pooled"], options = True, replace(options, group=options.group or self.group)
            if tuned and program.wide_loads_per_hash and self.is_gpu and emit.unrolls(program, dataset):
                batch = nonces_a_thread(program)
                write = partial(emit.wide_shortcut_source, self.runtime.dialect, program, dataset, batch, **values)
                options = replace(options, group=options.group or (LANES if batch > 1 else self.group))
                built = self.shaped_kernel(write, options, clock)
                return replace(built, details=built.details | {"nonces_a_thread": batch})
        shares_hashes = not options.shortcut and lowered(program, self.tuning).shared
        group = min(self.group, _SHARING_GROUP) if shares_hashes else self.group
        return self.shaped_kernel(self._writer(program, dataset, **values), options, clock, group)

    def _writer(self, program: Program, dataset: Dataset, **values: Any) -> Callable[..., str]:
        return partial(emit.hash_source, self.runtime.dialect, program, dataset, tuning=self.tuning, **values)

    def _memory_read(self, dataset: Dataset, options: Options) -> list[Any]:
        """The memory that the hash kernel reads, in the order of its arguments."""
        if options.shortcut is None:
            return [self.stored(dataset)]
        if dataset.closed_form:
            return [GpuMemory(self.runtime, 0)]
        words = options.shortcut.stored_words(dataset)
        stored = [self.stored(dataset, words)] if words else []  # first, since building it takes the whole cache
        cache = self.cache(dataset, options.shortcut.keep_every) if dataset.has_cache else GpuMemory(self.runtime, 0)
        return [*stored, cache]

    def _hash_warps(self, program: Program, dataset: Dataset, bases: Words) -> Hashes:
        runtime, stored = self.runtime, self.stored_buffer(dataset)
        built = self.shaped_kernel(self._writer(program, dataset, form="warps"), Options())
        job = job_arguments(runtime, program, zero_job(program.machine))
        hashes, pace = np.empty((len(bases), LANES), np.uint64), Pace(32, 2**18)
        for first, warps in pace.split(len(bases)):
            padded = runtime.upload(np.pad(bases[first : first + warps], (0, LANES)))
            self.output.reserve(warps * LANES, poison=True)
            with pace.timing(warps):
                arguments = stored, self.output.buffer, padded, dataset.mask
                runtime.enqueue(built.kernel, warps * LANES, built.details["group"], *arguments, *job)
                runtime.finish("hashing warps")
            hashes[first : first + warps] = self.output.read(0, warps * LANES).reshape(-1, LANES)
        return hashes

    def _trace(self, program: Program, dataset: Dataset, base: int) -> Words:
        runtime, registers, stored = self.runtime, program.machine.registers, self.stored_buffer(dataset)
        kernel = self.shaped_kernel(self._writer(program, dataset, form="trace"), Options(group=LANES)).kernel
        job = job_arguments(runtime, program, zero_job(program.machine))
        trace = GpuMemory(runtime, (1 + program.iterations * len(program.instructions)) * registers * LANES)
        runtime.fill(trace.buffer, POISON, 4 * trace.words)
        self.output.reserve(LANES)
        runtime.enqueue(kernel, LANES, LANES, stored, self.output.buffer, base, dataset.mask, *job, trace.buffer)
        runtime.finish("tracing")
        return trace.read(0, trace.words).reshape(-1, registers, LANES)

    def _census_rows(
        self, batch: ProgramBatch, dataset: Dataset, bases: Words, nonces: int, loads: np.ndarray, state: bool
    ) -> Words:
        return take_census(self, batch, dataset, bases, nonces, loads, state)

    def _fill_cache(self, dataset: Dataset, keep_every: int) -> Memory:
        if dataset.recipe.sequential:  # one core of the host is far quicker than one thread of a GPU
            return GpuMemory(self.runtime, dataset.cache_words, shared_cache(dataset))
        cache = GpuMemory(self.runtime, dataset.cache_words // keep_every)
        kernel = self._dataset_kernel("igneum_cache_fill", dataset, keep_every=keep_every)
        cache.seconds = self._in_pieces(kernel, dataset.cache_segments, _SEGMENTS_A_LAUNCH, cache.buffer)
        return cache

    def _build(self, dataset: Dataset, cache: Any, words: int) -> Memory:
        memory = GpuMemory(self.runtime, words)
        memory.seconds = self.builder(dataset, cache, memory)()
        return memory

    def builder(self, dataset: Dataset, cache: Any, into: GpuMemory, *, tuned: bool = True) -> Callable[[], float]:
        """A function that builds the dataset, and returns its seconds. Untuned is the prototype's way."""
        if dataset.closed_form:
            kernel = self._dataset_kernel("igneum_fill", dataset)
            return partial(self._in_pieces, kernel, into.words, 2**26, into.buffer, after=dataset.key[:2])
        kernel = self._dataset_kernel("igneum_build", dataset, tuned=tuned)
        piece = _ITEM_ROUNDS_A_LAUNCH >> (dataset.item_rounds - 1).bit_length()
        return partial(self._in_pieces, kernel, into.words // LINE_WORDS, piece, into.buffer, (cache or into).buffer)

    def _in_pieces(self, kernel: Any, total: int, piece: int, *buffers: Buffer, after: tuple[int, ...] = ()) -> float:
        seconds = 0.0
        with progress("Building the dataset", 0, total, "item", delay=QUIET_SECONDS) as advance:
            for start in range(0, total, piece * _LAUNCHES_A_REPORT):
                end = min(start + piece * _LAUNCHES_A_REPORT, total)
                for first in range(start, end, piece):
                    self.runtime.enqueue(kernel, min(piece, end - first), self.group, *buffers, total, *after, first)
                seconds += self.runtime.finish("building the dataset")
                advance(end - start)
        return seconds

    def _dataset_kernel(self, name: str, dataset: Dataset, **values: Any) -> Any:
        source = emit.source(self.runtime.dialect, "dataset.j2", dataset=dataset, **values)
        return self.runtime.kernel(self.module(source), name)

    def stored_buffer(self, dataset: Dataset) -> Buffer:
        memory = self.stored(dataset)
        assert isinstance(memory, GpuMemory)
        return memory.buffer

    @exclusive
    def checksums(self, dataset: Dataset) -> Words:
        rows = min(dataset.words, CHECKSUM_BLOCK) // LANES
        sums = GpuMemory(self.runtime, -(-dataset.words // (rows * LANES)) * LANES)
        kernel, stored = self._tool("igneum_checksums"), self.stored_buffer(dataset)
        self.runtime.enqueue(kernel, sums.words, self.group, stored, dataset.words, rows, sums.buffer, sums.words)
        self.runtime.finish("summing the dataset")
        return sums.read(0, sums.words)

    def _load_tool(self, name: str) -> Any:
        values: dict[str, Any] = {"group": self.group, "probe_shapes": PROBE_SHAPES, "probe_reads": PROBE_READS}
        return self.runtime.kernel(self.module(emit.source(self.runtime.dialect, "tools.j2", **values)), name)

    def probes(self, dataset: Dataset, width: int, threads: int | None = None) -> list[Probe]:
        memory, shapes = self.stored(dataset), [shape for shape in PROBE_SHAPES if shape[0] == 1 or width >= LINE_WORDS]
        return [GpuProbe(self.output, memory, dataset.words, width, shape, self.lock) for shape in shapes]

    def _self_test(self, program: Program, dataset: Dataset, exchange: str | None = None) -> None:
        """Drop any shuffle path that is wrong or does not build. The path of last resort must pass."""
        for path in [path for path in self.exchanges if path != "local"]:
            try:
                right = passes(self._compile(program, dataset, Options(exchange=path)))
                trouble = None if right else "gave wrong hashes"
            except DeviceError as error:
                trouble = f"cannot be used: {error}"
            if trouble:
                self.exchanges.remove(path)
                fallback = "local memory" if self.exchanges[0] == "local" else self.exchanges[0]
                warnings.warn(f"{self} falls back to {fallback}: its {path} shuffles {trouble}", stacklevel=2)
        super()._self_test(program, dataset, "local" if self.exchanges else None)

    def free_memory(self) -> int:
        return self.runtime.free_memory()

    def _new_judge(self, dataset: Dataset) -> Judge:
        return Verifier(dataset)

    @exclusive
    def close(self) -> None:
        super().close()
        self._ahead.clear()
        self._module.cache_clear()
        self._tool.cache_clear()
        self.runtime.close()


def _schedule(program: Program) -> None:
    from ...codegen.tiles import schedule_of  # on demand, since its annealer needs Numba

    schedule_of(program)
