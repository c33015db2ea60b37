"""The compiled engine from Python: its functions and its memory."""

import time
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from ...common.arguments import NotApplicable
from ...common.limits import free_memory
from ...common.status import progress
from ...common.threads import spread
from ...design.dataset import Dataset, size_text
from ...design.machine import Machine
from ...design.primitives import LANES, LINE_WORDS, Hashes, Words
from ...design.program import Program, ProgramBatch
from ...design.shares import leading, warp_table, zero_job
from .. import census_row
from ..protocol import QUIET_SECONDS, DeviceError, require_fit
from . import census_code, hashing_code, interpreter_code, memory_code, reading_code
from .llvm import WIDTH
from .native import Native, native
from .walkers import TILE

KEPT_MACHINES = 16
_HUGE_PAGE_WORDS = 2**19
_LINES_A_CALL = 2**16  # of a sequential cache, so that Ctrl-C is heard
_SHARES_TOGETHER = 32  # enough to overlap their reads; more are worth another thread
_caches: weakref.WeakValueDictionary[Any, "HostMemory"] = weakref.WeakValueDictionary()


class _Addresses:
    """A table of the addresses of arrays and functions, which it keeps alive."""

    def __init__(self, *entries: np.ndarray | Native | None) -> None:
        self._entries = entries
        numbers = [e.ctypes.data if isinstance(e, np.ndarray) else e.address if e else 0 for e in entries]
        self._table = np.array(numbers, np.uint64)
        self.address: int = self._table.ctypes.data


@lru_cache(maxsize=KEPT_MACHINES)
def compiled_stages(machine: Machine, exact: bool) -> _Addresses:
    """The start, the interpreter and the finish. `exact` is for a dataset whose size is no power of two."""
    shape = {"registers": machine.registers, "group": machine.exchange_lanes, "plain": machine.plain, "exact": exact}
    first_carried = machine.registers + machine.start_words * bool(machine.spread)
    ending = {
        "closing": machine.closing,
        "proof": machine.proof,
        "lanes": machine.lanes,
        "first_carried": first_carried,
    }
    return _Addresses(
        native(hashing_code.start, opening=machine.opening, spread=machine.spread, lanes=machine.lanes),
        native(interpreter_code.interpret, ops=tuple(machine.ops.values()), **shape),
        native(hashing_code.finish, **ending),
    )


def _aligned(words: int, alignment: int) -> Words:
    raw = np.empty(words + alignment, np.uint32)
    return raw[-raw.ctypes.data // 4 % alignment :][:words]


class HostMemory:
    """Words aligned to a huge page, which NumPy asks for where the system has them."""

    def __init__(self, words: int, multiple: int = 1) -> None:
        padded, free = -(-words // multiple) * multiple, free_memory()
        if 4 * (padded + _HUGE_PAGE_WORDS) > free:
            raise DeviceError(f"{size_text(4 * padded)} of memory is needed, but only {size_text(free)} is free")
        try:
            self.array = _aligned(padded, _HUGE_PAGE_WORDS)
        except MemoryError:
            raise DeviceError(f"{size_text(4 * padded)} of memory is needed, and the system refused it") from None
        self.words, self.seconds = words, 0.0

    def read(self, start: int, count: int) -> Words:
        return self.array[start : start + count].copy()

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Time the filling. If it is interrupted, free the words: a notebook keeps the traceback, and so `self`."""
        start = time.perf_counter()
        try:
            yield
        except BaseException as error:
            del self.array
            traceback.clear_frames(error.__traceback__)
            raise
        self.seconds += time.perf_counter() - start


def cache_passes(dataset: Dataset, threads: int | None = None) -> Iterator[HostMemory]:
    """The cache after each pass that fills or stirs it. It is the same memory each time."""
    recipe, c = dataset.design.recipe, memory_code.constants(dataset)
    memory = HostMemory(dataset.cache_words, WIDTH * max(1, recipe.cache_chain) * LINE_WORDS)
    if not recipe.sequential:
        fill = native(memory_code.fill_chains, cache_line=recipe.cache_line, chain=recipe.cache_chain)
        with memory.filling():
            spread(partial(fill, c, memory.array), dataset.cache_segments, WIDTH, 2**12, threads)
        yield memory
        return
    for graph in [recipe.cache_line, *[recipe.cache_stir] * recipe.cache_passes]:
        fill = native(memory_code.fill_in_turn, graph=graph)
        with memory.filling():
            spread(partial(fill, c, memory.array), dataset.cache_lines, 1, _LINES_A_CALL, threads=1)
        yield memory


def fill_cache(dataset: Dataset, threads: int | None = None) -> HostMemory:
    *_, memory = cache_passes(dataset, threads)
    return memory


def shared_cache(dataset: Dataset) -> HostMemory:
    """The cache, shared by all verifiers of the same day for as long as one of them lives."""
    return _caches.get(dataset.cache_identity) or _caches.setdefault(dataset.cache_identity, fill_cache(dataset))


def require_chains(dataset: Dataset, keep_every: int) -> None:
    """A miner can keep only some of the cache's lines if the rest follow from them."""
    if keep_every > max(1, dataset.design.cache_chain):
        raise NotApplicable(
            f"the cache of {dataset.design.name} has no chains of {keep_every} lines, so a line that is not kept "
            "cannot be recomputed from one that is"
        )


def build(dataset: Dataset, cache: HostMemory | None, first_word: int, words: int) -> HostMemory:
    """A stretch of the dataset that starts at an item."""
    size, c = dataset.recipe.item_words, memory_code.constants(dataset)
    memory = HostMemory(words, TILE * size)
    write, derive = native(memory_code.build), native(memory_code.derive, item=dataset.recipe.item)
    with memory.filling(), progress("building the dataset", 0, words // size, "item", delay=QUIET_SECONDS) as advance:

        def piece(item: int, count: int) -> None:
            write(
                c, cache and cache.array, derive.address, memory.array[item * size :], first_word // size + item, count
            )
            advance(count)

        spread(piece, words // size, TILE, 2**20 // size)
    return memory


def finish_one(program: Program, proof: Words, job: Words, nonce_low: int) -> Words:
    """The words of a hash from a claimed proof. It needs no memory."""
    given = np.concatenate([proof, program.seed_words, job[:-1], [nonce_low], job[-1:]]).astype(np.uint32)
    words = np.empty(program.machine.hash_words, np.uint32)
    native(hashing_code.finish_one, finish=program.machine.finish)(given, words)
    return words


class Engine:
    """The interpreter over one dataset, of which it may store all, some or none."""

    def __init__(
        self, dataset: Dataset, cache: Any = None, stored: Any = None, stored_words: int = 0, keep_every: int = 1
    ) -> None:
        self.dataset, self._held = dataset, (cache, stored)
        self._arrays = (
            memory_code.constants(dataset, stored_words, keep_every),
            stored and stored.array,
            cache and cache.array,
        )
        self._thin = {"thin": dataset.design.cache_line} if keep_every > 1 else {}
        self._derives = stored_words < dataset.words
        self._memories: dict[tuple[int, bool], _Addresses] = {}
        self._last: tuple[Program | None, Any] = None, None

    @cached_property
    def _derive(self) -> Native | None:
        return native(memory_code.derive, item=self.dataset.recipe.item, **self._thin) if self._derives else None

    def _memory(self, table_words: int = 0, few: bool = False) -> _Addresses:
        """The table of `reading_code`. With `few`, it can derive the few items of a lone share one by one."""
        if (table_words, few) not in self._memories:
            table = self.fetch(np.arange(table_words, dtype=np.uint32), 1) if table_words else None
            one_by_one = few and self._derives and not self._thin and self.dataset.has_cache
            derive_few = (
                native(memory_code.derive, item=self.dataset.recipe.item, width=1) if one_by_one else self._derive
            )
            self._memories[table_words, few] = _Addresses(*self._arrays, table, self._derive, derive_few)
        return self._memories[table_words, few]

    def _tables(self, machine: Machine, few: bool = False) -> tuple[_Addresses, _Addresses]:
        return self._memory(machine.table_words, few), compiled_stages(machine, bool(self.dataset.exact_words))

    def _runner(self, program: Program) -> Any:
        """`hashing_code.run` for this program. The last one is kept, since a node verifies many shares of each."""
        last, run = self._last
        if program is not last:
            require_fit(program, self.dataset)
            function, (memory, stages) = (
                native(hashing_code.run),
                self._tables(program.machine, not program.machine.plain),
            )
            image = _image(program.seed_words, program.iterations, program.code)
            image_address, lanes_log2 = image.ctypes.data, program.machine.lanes.bit_length() - 1

            def run(*rest: Any, _kept: Any = image) -> None:
                function(memory.address, stages.address, image_address, lanes_log2, *rest)

            self._last = program, run
        return run

    def hash_into(self, out: Hashes, program: Program, warps: Words, threads: int | None = None) -> None:
        """The leading 64 bits of each hash of a warp table."""
        run, lanes = self._runner(program), program.machine.lanes

        def piece(first: int, count: int) -> None:
            run(warps[first:], count * LANES, 5, out[first * LANES :], None, 0, None)

        spread(piece, len(warps), max(1, TILE // LANES // lanes), 256 // lanes, threads)

    def hash_warps(self, program: Program, bases: Words) -> Hashes:
        out = np.empty(len(bases) * LANES, np.uint64)
        self.hash_into(out, program, warp_table(bases, zero_job(program.machine)))
        return out.reshape(-1, LANES)

    def hash_table(
        self, program: Program, warps: Words, threads: int | None = None, *, span: int = LANES, with_proof: bool = False
    ) -> Words:
        """The words of the hashes, and perhaps the proofs, of `span` nonces a row, shape (rows, words, span)."""
        run, machine = self._runner(program), program.machine
        words = np.empty((len(warps), machine.hash_words + machine.proof_words * with_proof, span), np.uint32)
        rows_a_tile = max(1, TILE // span // machine.lanes)

        def piece(first: int, count: int) -> None:
            run(warps[first:], count * span, span.bit_length() - 1, None, words[first:], words.shape[1], None)

        spread(piece, len(warps), min(rows_a_tile, _SHARES_TOGETHER), 32 * rows_a_tile, threads)
        return words

    def trace(self, program: Program, base: int) -> Words:
        steps, machine = program.iterations * len(program.instructions), program.machine
        trace = np.empty((1 + steps, machine.registers, LANES), np.uint32)
        self._runner(program)(warp_table([base], zero_job(machine)), LANES // machine.lanes, 5, None, None, 0, trace)
        return trace

    def fetch(self, indices: Words, count: int) -> Words:
        """The `count` words from each index, which is a multiple of that, shape (count, indices)."""
        padded = np.pad(indices, (0, -len(indices) % WIDTH))
        out = np.empty((len(padded) // WIDTH, count, WIDTH), np.uint32)
        function, memory = native(reading_code.fetch, words=count, rows=1), self._memory().address
        spread(
            lambda first, lanes: function(memory, padded[first:], lanes, out[first // WIDTH :]),
            len(indices),
            TILE,
            TILE,
        )
        return out.swapaxes(0, 1).reshape(count, -1)[:, : len(indices)]

    def reads(self, program: Program, bases: Words) -> tuple[Hashes, Words, Words]:
        """As `Reference.reads`, for a machine that is not plain. A plain one's log leaves out repeated loads."""
        require_fit(program, self.dataset)
        machine, loads = program.machine, program.iterations * sum(len(op.reads) for op in program.ops)
        memory, stages = self._tables(machine)
        out = np.empty((2 + machine.registers + loads, len(bases), LANES * machine.lanes), np.uint32)
        image, warps = (
            _image(program.seed_words, program.iterations, program.code),
            warp_table(bases, zero_job(machine)),
        )
        sizes = machine.lanes.bit_length() - 1, warps, out[0].size, machine.registers
        native(hashing_code.observe)(memory.address, stages.address, image, *sizes, _log(loads), out)
        hashes = leading(out[:2, :, :: machine.lanes].swapaxes(0, 1))
        return hashes, out[2 + machine.registers :], out[2 : 2 + machine.registers]

    def census_rows(
        self, batch: ProgramBatch, bases: Words, nonces: int, loads: np.ndarray, state: bool = False
    ) -> Words:
        machine, bin_bits = batch.machine, census_row.bin_bits(self.dataset)
        registers = machine.registers * state
        rows = np.zeros((len(batch), census_row.row_words(registers)), np.uint32)
        memory, stages = self._tables(machine)

        def in_native_code(first: int, count: int) -> None:
            log, count_row = _log(int(loads.max())) if loads.any() else None, native(census_code.count_row)
            for i in range(first, first + count):
                image = _image(batch.seed_words[i], batch.iterations, batch.code[i])
                bins, warps = (
                    np.zeros(census_row.BINS + WIDTH, np.uint32),
                    warp_table(bases[i : i + 1], zero_job(machine)),
                )
                count_row(memory.address, stages.address, image, warps, nonces, registers, bin_bits, log, rows[i], bins)
                if log is not None:
                    census_row.summarise_bins(bins[: census_row.bin_count(bin_bits)], rows[i])

        def in_numpy(first: int, count: int) -> None:
            for i in range(first, first + count):
                program = batch.program(i, "")
                vars(program)["seed_words"] = tuple(batch.seed_words[i].tolist())
                rows[i] = census_row.reference_row(self, program, int(bases[i]), nonces, state)

        spread(in_native_code if machine.plain else in_numpy, len(batch), 1, 32)
        return rows


def _log(loads: int) -> Words:
    return _aligned(interpreter_code.LOG_ROWS + (loads + census_code.BLOCK) * interpreter_code.LOG_ROW, WIDTH)


def _image(seed_words: Sequence[int] | Words, iterations: int, code: Words) -> Words:
    """A program as `interpreter_code` reads it."""
    return np.concatenate([np.array([*seed_words, iterations, len(code)], np.uint32), code.ravel()])
