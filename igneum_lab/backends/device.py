"""The device: what every backend shares, and the few methods that each must supply."""

import html
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np

from ..common import arguments
from ..common.threads import Lock
from ..design.dataset import Dataset, size_text
from ..design.default import default_design
from ..design.design import Design
from ..design.primitives import LANES, WORD_MAX, Hashes, Words
from ..design.program import Program, ProgramBatch
from . import census_row, mining, self_test
from .cpu.engine import require_chains
from .job import Job
from .mining import MAX_HITS, Hits
from .protocol import DeviceError, Judge, Memory, Miner, Options, Probe, checksums, require_fit
from .timing import BISECT_HINT, time_alternately

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Owner = TypeVar("Owner", bound="Device")


def exclusive(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Threads take turns at a device, which has one output buffer, one cache and one dataset."""

    @wraps(method)
    def locked(self: Owner, /, *values: Arguments.args, **named: Arguments.kwargs) -> Result:
        with self.lock:
            return method(self, *values, **named)

    return locked


class Device(ABC):
    """An open device. It keeps one dataset and one cache, and tests itself before its first result for a design."""

    max_buffer: int
    memory_bytes = 0  # all that the driver reports
    is_gpu = False

    def __init__(self, name: str, model: str, driver: str) -> None:
        self.name, self.model, self.driver = name, model, driver
        self.backend = name.partition(":")[0]
        self.pci_address: str | None = None
        self.exchanges: list[str] = []  # OpenCL's paths between lanes, best first
        self.lock, self._judge_lock = Lock(), Lock()
        self._tested: set[Any] = set()  # the digests of each machine and recipe that have passed
        self._trusted = self._closed = False
        self._last_mined: tuple[Any, Miner] | None = None
        self._kept: dict[str, tuple[Any, Memory]] = {}
        self._judge: Judge | None = None

    # ---- Hashing

    @exclusive
    def hash_range(
        self, program: Program, dataset: Dataset, base: int = 0, count: int = 8192, **options: Any
    ) -> Hashes:
        """The leading 64 bits of the hashes of `count` nonces from `base`, under a zero header. Nonces wrap at 2^32."""
        base, count = _check_range(base, count, 2**28)
        return self.compile(program, dataset, **options).hashes(base, count)

    @exclusive
    def hash_warps(self, program: Program, dataset: Dataset, bases: Iterable[int]) -> Hashes:
        """The hashes of the warp at each base, shape (bases, 32)."""
        bases = arguments.words("bases", bases)
        self._ready(program, dataset)
        return self._hash_warps(program, dataset, bases)

    @exclusive
    def search(
        self,
        program: Program,
        dataset: Dataset,
        target: int,
        base: int = 0,
        count: int = 2**20,
        *,
        max_hits: int = 4096,
        **options: Any,
    ) -> Hits:
        """The nonces whose hash is below `target`. Only hits leave the device, and the CPU rechecks them."""
        target = arguments.whole("target", target, 0, 2**64 - 1)
        max_hits = arguments.whole("max_hits", max_hits, 1, MAX_HITS)
        base, count = _check_range(base, count, 2**32)
        return mining.search(str(self), self.compile(program, dataset, **options), target, base, count, max_hits)

    @exclusive
    def mine(self, job: Job, target: int, start: int = 0, count: int = 2**20, **options: Any) -> list[int]:
        """Every nonce of the range whose hash is below `target`, ascending, and each rechecked on the CPU."""
        target, nonces = mining.checked_range(job, target, start, count)
        key = job.program, job.dataset, Options(**options)
        if self._last_mined is None or self._last_mined[0] != key:  # the next header finds its miner ready
            self._last_mined = None
            self._last_mined = key, self.compile(job.program, job.dataset, **options)
        self.judge(job.dataset)  # which keeps the host's cache from one call to the next
        return mining.mine(str(self), self._last_mined[1], job, target, nonces)

    @exclusive
    def trace(self, program: Program, dataset: Dataset, base: int = 0) -> Words:
        """One warp's registers after init and after each instruction, shape (1 + steps, registers, 32)."""
        base = arguments.whole("base", base, 0, WORD_MAX)
        self._ready(program, dataset)
        return self._trace(program, dataset, base)

    @exclusive
    def compile(self, program: Program, dataset: Dataset, **options: Any) -> Miner:
        """A miner for the program, with whatever it reads already built."""
        chosen = Options(**options)
        self._ready(program, dataset)
        if chosen.strategy != "fastest":
            return self._miner(program, dataset, chosen)
        miners = {"direct": self._miner(program, dataset, replace(chosen, strategy="direct"))}
        if not self.is_gpu or chosen.shortcut:
            return miners["direct"]
        try:
            miners["sorted"] = self._miner(program, dataset, replace(chosen, strategy="sorted"))
            timings = time_alternately(miners, seconds=0.1, samples=2)
        except (DeviceError, ValueError) as refusal:  # such as of memory that another program has taken
            miners["direct"].details["sorted_refused"] = str(refusal)
            return miners["direct"]
        for name, timing in timings.items():
            timing.require_verified(f"{self}'s {name} miner")
        return miners[max(timings, key=lambda name: timings[name].rate)]

    def _miner(self, program: Program, dataset: Dataset, options: Options) -> Miner:
        miner = self._compile(program, dataset, options)
        miner.options = options
        return miner

    # ---- For the library's checks and experiments

    def compile_ahead(self, orders: Iterable[tuple[Program, Dataset, Mapping[str, Any]]]) -> None:
        """Compile each (program, dataset, options) on all cores, for later calls of `compile` to take."""
        return None  # noqa: RET501 - only a GPU compiles for each program

    def census_rows(
        self, batch: ProgramBatch, dataset: Dataset, bases: Words, nonces: int, addresses: bool, state: bool = False
    ) -> Words:
        """A row of `backends.census_row` for each program, over `nonces` from its base, with no compile for any."""
        nonces = arguments.whole("nonces", nonces, LANES, census_row.MAX_NONCES, step=LANES)
        loads = census_row.checked_loads(batch) if addresses else np.zeros(len(batch), int)
        self.self_test(batch.design, dataset)
        return self._census_rows(batch, dataset, bases, nonces, loads, state)

    def judge(self, dataset: Dataset) -> Judge:
        """What checks this device's hashes. It runs on the host, so asking for it never waits for the device."""
        with self._judge_lock:
            if self._judge is None or self._judge.dataset != dataset:
                self._judge = self._new_judge(dataset)
            return self._judge

    @exclusive
    def cache(self, dataset: Dataset, keep_every: int = 1) -> Memory:
        """Every `keep_every`-th line of the cache."""
        require_chains(dataset, keep_every)
        key = (dataset.cache_identity, keep_every)
        if not self._holds("cache", key, dataset.cache_words // keep_every):
            self._keep("cache", key, self._fill_cache, dataset, keep_every)
        return self._kept["cache"][1]

    @exclusive
    def stored(self, dataset: Dataset, words: int | None = None) -> Memory:
        """The dataset, or its first `words`. A larger one that is already built serves as it is."""
        key, words = replace(dataset, log2_words=5), words or dataset.words
        if not self._holds("dataset", key, words):
            cache = self.cache(dataset) if dataset.has_cache else None
            self._keep("dataset", key, self._build, dataset, cache, words)
        return self._kept["dataset"][1]

    @exclusive
    def checksums(self, dataset: Dataset) -> Words:
        """`protocol.checksums` of the stored dataset, as it is now."""
        stored, piece = self.stored(dataset), min(dataset.words, 2**17)
        pieces = (stored.read(first, min(piece, dataset.words - first)) for first in range(0, dataset.words, piece))
        return np.concatenate([*map(checksums, pieces)])

    @exclusive
    def release(self) -> None:
        """Forget the dataset and cache, so that the next use builds them again."""
        self._kept.clear()
        self._last_mined = None

    def require(self, what: str, size: int) -> None:
        """Refuse a buffer that cannot fit, before it is allocated."""
        for limit, words in ((self.max_buffer, "its largest buffer is"), (self.free_memory(), "it has free only")):
            if size > limit:
                raise DeviceError(f"{what} needs {size_text(size)} on {self}, but {words} {size_text(limit)}")

    def _holds(self, role: str, key: Any, words: int) -> bool:
        """Whether `role` is already there. If not, make room for it."""
        if role in self._kept and self._kept[role][0] == key and self._kept[role][1].words >= words:
            return True
        self._kept.pop(role, None)
        self._last_mined = None
        self.require(f"the {role}", 4 * words)
        return False

    def _keep(self, role: str, key: Any, make: Callable[..., Memory], *values: Any) -> None:
        try:
            self._kept[role] = key, make(*values)
        except BaseException as error:  # a notebook keeps the traceback, whose frames hold what was half built
            traceback.clear_frames(error.__traceback__)
            raise

    # ---- Trust and lifetime

    def self_test(self, design: Design | None = None, dataset: Dataset | None = None) -> Self:
        """Hold every op of a design, and a small dataset with the same recipe, to the reference. This runs once."""
        design = design or default_design()
        mixing = dataset.design if dataset else design
        key = design.machine.digest, hash(mixing.recipe)
        if key in self._tested and not self._closed:
            return self  # without waiting for another thread's launches
        with self.lock:
            if self._closed:
                raise DeviceError(f"{self} is closed")
            if not self._trusted and key not in self._tested:
                kept, self._kept = self._kept, {}  # the small dataset must not push out a large one
                try:
                    self._self_test(self_test.self_test_program(design), self_test.self_test_dataset(mixing, design))
                finally:
                    self._kept = kept
                self._tested.add(key)
        return self

    def skip_self_test(self) -> Self:
        """For checks, which must be able to run a device that is wrong."""
        self._trusted = True
        return self

    def _self_test(self, program: Program, dataset: Dataset, exchange: str | None = None) -> None:
        if not self_test.passes(self._compile(program, dataset, Options(exchange=exchange))):
            raise DeviceError(f"{self} failed its self-test: its hashes differ from the reference's. {BISECT_HINT}")

    def _ready(self, program: Program, dataset: Dataset) -> None:
        require_fit(program, dataset)
        self.self_test(program.design, dataset)

    @exclusive
    def close(self) -> None:
        """Free the device's memory."""
        self.release()
        with self._judge_lock:
            self._judge, self._closed = None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{self.name} ({self.model})"

    def _repr_html_(self) -> str:
        state = "closed" if self._closed else "self-test passed" if self._tested else "not yet self-tested"
        return f"<b>{html.escape(repr(self))}</b><br>{html.escape(self.driver)}; {state}"

    # ---- What a backend supplies

    @abstractmethod
    def _compile(self, program: Program, dataset: Dataset, options: Options) -> Miner: ...

    @abstractmethod
    def _hash_warps(self, program: Program, dataset: Dataset, bases: Words) -> Hashes: ...

    @abstractmethod
    def _trace(self, program: Program, dataset: Dataset, base: int) -> Words: ...

    @abstractmethod
    def _census_rows(
        self, batch: ProgramBatch, dataset: Dataset, bases: Words, nonces: int, loads: np.ndarray, state: bool
    ) -> Words:
        """This takes the lock itself, so that a GPU's next batch can be packed while it runs the last."""

    @abstractmethod
    def _fill_cache(self, dataset: Dataset, keep_every: int) -> Memory: ...

    @abstractmethod
    def _build(self, dataset: Dataset, cache: Any, words: int) -> Memory: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def _new_judge(self, dataset: Dataset) -> Judge: ...

    @abstractmethod
    def probes(self, dataset: Dataset, width: int, threads: int | None = None) -> list[Probe]:
        """Ways to make bare reads of `width` words from the dataset's own memory. The fastest is the limit."""


def _check_range(base: Any, count: Any, most: int) -> tuple[int, int]:
    return arguments.whole("base", base, 0, WORD_MAX), arguments.whole("count", count, 0, most, step=LANES)
