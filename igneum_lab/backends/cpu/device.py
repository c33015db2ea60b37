"""The processor as a device."""

import platform
import time
from functools import partial
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ...common.limits import core_count, free_memory, total_memory
from ...common.threads import spread
from ...design.dataset import Dataset
from ...design.primitives import LANES, LINE_WORDS, WORD_MAX, Hashes, Words
from ...design.program import Program, ProgramBatch
from ...design.shares import warp_table
from ..census_row import bit_counts
from ..device import Device, exclusive
from ..protocol import POISON, DeviceError, Judge, Memory, Miner, Options, Probe
from ..reference import GuessingReference
from . import engine, memory_code, reading_code
from .engine import Engine, HostMemory
from .native import native


class CpuDevice(Device):
    def __init__(self) -> None:
        model = f"{platform.machine()} {llvm.get_host_cpu_name()}, {core_count()} cores"
        super().__init__("cpu", model, f"llvmlite {llvmlite.__version__}")
        self.max_buffer = self.memory_bytes = total_memory()
        self._output = _Output()

    def _engine(self, dataset: Dataset, options: Options) -> Engine:
        shortcut = options.shortcut
        if shortcut is None:
            return Engine(dataset, stored=self.stored(dataset), stored_words=dataset.words)
        if not dataset.has_cache:
            return Engine(dataset)
        words = shortcut.stored_words(dataset)
        stored = self.stored(dataset, words) if words else None
        return Engine(dataset, self.cache(dataset, shortcut.keep_every), stored, words, shortcut.keep_every)

    def _compile(self, program: Program, dataset: Dataset, options: Options) -> Miner:
        if options.strategy != "direct":
            raise DeviceError(f"the {options.strategy} strategy needs a GPU backend, and this is {self}")
        if options.group or options.exchange:
            raise DeviceError(f"group and exchange shape a GPU kernel; {self} takes threads")
        return _Miner(self, program, dataset, self._engine(dataset, options), options.threads)

    def _hash_warps(self, program: Program, dataset: Dataset, bases: Words) -> Hashes:
        return self._engine(dataset, Options()).hash_warps(program, bases)

    def _trace(self, program: Program, dataset: Dataset, base: int) -> Words:
        return self._engine(dataset, Options()).trace(program, base)

    @exclusive
    def _census_rows(
        self, batch: ProgramBatch, dataset: Dataset, bases: Words, nonces: int, loads: np.ndarray, state: bool
    ) -> Words:
        # The closed form takes less time to compute than to read.
        source = self._engine(dataset, Options()) if dataset.has_cache else Engine(dataset)
        return source.census_rows(batch, bases, nonces, loads, state)

    def _fill_cache(self, dataset: Dataset, keep_every: int) -> Memory:
        whole = engine.shared_cache(dataset)
        if keep_every == 1:
            return whole
        thin = HostMemory(whole.words // keep_every)
        thin.array.reshape(-1, LINE_WORDS)[:] = whole.array[: whole.words].reshape(-1, LINE_WORDS)[::keep_every]
        return thin

    def _build(self, dataset: Dataset, cache: Any, words: int) -> Memory:
        return engine.build(dataset, cache, 0, words)

    def free_memory(self) -> int:
        return free_memory()

    def _new_judge(self, dataset: Dataset) -> Judge:
        return GuessingReference(dataset)  # a Verifier is this same engine

    def probes(self, dataset: Dataset, width: int, threads: int | None = None) -> list[Probe]:
        return [_Probe(self.stored(dataset), dataset, width, ahead, threads) for ahead in (False, True)]

    def close(self) -> None:
        super().close()
        self._output = _Output()


class _Output:
    def __init__(self) -> None:
        self.hashes = np.empty(0, np.uint64)

    def reserve(self, count: int, *, poison: bool = False) -> None:
        if count > len(self.hashes):
            self.hashes, poison = np.empty(count, np.uint64), True  # touched now, so not while timed
        if poison:
            self.hashes[:count].view(np.uint8).fill(POISON)

    def read(self, start: int, count: int) -> Hashes:
        return self.hashes[start : start + count].copy()

    def tally(self, count: int) -> np.ndarray:
        hashes = self.hashes[:count]
        lengths = np.searchsorted(1 << np.arange(64, dtype=np.uint64), hashes, side="right")
        return np.concatenate([bit_counts(hashes), np.bincount(64 - lengths, minlength=65)])

    def below(self, count: int, target: int, limit: int) -> tuple[int, np.ndarray, Hashes]:
        places = np.flatnonzero(self.hashes[:count] < target)
        return len(places), places[:limit], self.hashes[places[:limit]]

    def take(self, spare: Hashes | None = None) -> Hashes:
        taken, self.hashes = self.hashes, np.empty(0, np.uint64) if spare is None else spare
        return taken

    def differences(self, count: int, others: Hashes, offset: int) -> int:
        return int(np.count_nonzero(self.hashes[:count] != others[offset : offset + count]))


class _Miner(Miner):
    capacity = 2**22

    def __init__(
        self, device: CpuDevice, program: Program, dataset: Dataset, source: Engine, threads: int | None
    ) -> None:
        super().__init__(program, dataset, device._output, partial(device.judge, dataset), device.lock)
        self._output, self._engine, self._threads = device._output, source, threads or core_count()
        self.details["threads"] = self._threads

    def launch(self, base: int, count: int) -> float:
        self._output.reserve(count)
        start = time.perf_counter()
        bases = np.arange(0, count, LANES, dtype=np.uint32) + np.uint32(base)
        self._engine.hash_into(self._output.hashes, self.program, warp_table(bases, self.job), self._threads)
        return time.perf_counter() - start


class _Probe(Probe):
    capacity = 2**22

    def __init__(self, memory: Any, dataset: Dataset, width: int, ahead: bool, threads: int | None) -> None:
        pages = memory_code.constants(dataset)[memory_code.PAGES + 2 * memory_code.PAGE_SIZES.index(width) :]
        self._read = partial(native(reading_code.probe, words=width, ahead=ahead), memory.array, pages)
        self._threads, self._out = threads or core_count(), np.zeros(self.capacity, np.uint32)

    def launch(self, base: int, count: int) -> float:
        def piece(first: int, units: int) -> None:
            self._read((base + first) & WORD_MAX, units, self._out[first:])

        start = time.perf_counter()
        spread(piece, count, 256, 2**14, self._threads)
        return time.perf_counter() - start

    def first_words(self, count: int) -> Words:
        return self._out[:count].copy()
