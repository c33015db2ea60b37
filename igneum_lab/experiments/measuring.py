"""Each measurement, set up once: a rate, a race, the read limit, the shortcut, sorting, and the verify time.

A measurement gives rows. Where the CPU disagrees with a timed launch, its row has no figures, `verified` is false, and
`detail` says what to do next.
"""

import numbers
import reprlib
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..backends import census_row
from ..backends.cpu.engine import Engine
from ..backends.cpu.verifier import Verifier
from ..backends.device import Device
from ..backends.discovery import devices, open_device
from ..backends.power import measure_power
from ..backends.protocol import PROBE_READS, DeviceError, Miner, Probe, Shortcut, Work
from ..backends.timing import FLAT, Timing, compare, median_interval, time_alternately
from ..checks.cases import bisect_advice
from ..codegen.emit import unrolls
from ..common import arguments
from ..design.dataset import Dataset
from ..design.primitives import LANES, LINE_WORDS
from ..design.program import Program, ProgramBatch
from ..hardware.cards import card_named, predict_rates
from ..hardware.workload import WORD_BYTES, Workload
from ..runs.parameters import SharedParameters
from ..runs.runner import Run

MAX_CONTENDERS = 64
MAX_AHEAD = 1024  # kernels that wait in a device's memory
HONEST, TUNED = "honest", "tuned"
UNSORTED = ("direct", "merged")  # the second drops the same loads as the sorting miner
SORTED_SAMPLES = 3

Row = dict[str, Any]
Contender = Program | tuple[Program, Mapping[str, Any]]


class Ratio(NamedTuple):
    """A ratio with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, rates: np.ndarray, others: np.ndarray) -> "Ratio":
        """The median over rounds, which a stalled launch does not move."""
        return cls(float(np.median(rates / others)), *median_interval(rates / others))

    @classmethod
    def read(cls, row: Any, column: str) -> "Ratio":
        return cls(row[column], row[f"{column}_low"], row[f"{column}_high"])

    def columns(self, name: str) -> Row:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    @property
    def effect(self) -> str:
        if self.low > 1 + FLAT or self.high < 1 - FLAT:
            return "higher" if self.low > 1 else "lower"
        return "flat" if self.low >= 1 - FLAT and self.high <= 1 + FLAT else "inconclusive"


def picking_gain(rates: np.ndarray, picked_from: int) -> float:
    """The expected best of `picked_from` draws from `rates`, over their mean."""
    chances = np.diff(np.linspace(0, 1, len(rates) + 1) ** picked_from)
    return float(np.sort(rates) @ chances / rates.mean())


# ---- Rates and races


def budget(device: Device, seconds: float, scale: float = 1) -> float:
    """The seconds to time one contender for. A GPU is steady, so by default it needs less."""
    if not isinstance(device, Device):
        raise TypeError(f"device must be an open device, as open_device(name) gives, not {reprlib.repr(device)}")
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"seconds must be a number from 0 to 600, not {reprlib.repr(seconds)}")
    if not 0 <= float(seconds) <= 600:
        raise ValueError(f"seconds must be from 0 to 600, not {seconds!r}")
    return float(seconds) or scale * (0.05 if device.is_gpu else 0.3)


def measure(device: Device, program: Program, dataset: Dataset, seconds: float = 0, **options: Any) -> dict[str, Any]:
    """Compile and time one program, check the timed launches on the CPU, and return a row of results."""
    seconds = budget(device, seconds)
    miner = device.compile(program, dataset, **{"cold": True} | options)
    [timing] = time_alternately({0: miner}, seconds).values()
    return {
        "loads_per_hash": program.loads_per_hash,
        "wide_share": program.wide_loads_per_hash / max(1, program.loads_per_hash),
        "distinct_loads": distinct_loads(program, dataset),
        "items_per_warp": program.items_per_warp,
        **rate_columns(device, miner, timing),
        "useful_gb_s": timing.rate * program.bytes_per_hash / 1e9,
        "verify_ms": verify_ms(program, dataset),
    }


def race(device: Device, miners: Mapping[Any, Contender], dataset: Dataset, seconds: float = 0) -> pd.DataFrame:
    """Time several miners in turn, each for about `seconds`, and check the timed launches on the CPU.

    `miners` maps each name to a program, or to a program and its options: `(program, {"strategy": "sorted"})`.
    Each gets a row under its name, with its rate and its paired `ratio` to the first miner, with 95% intervals.
    """
    seconds = budget(device, seconds, 4)
    arguments.instance("miners", miners, Mapping)
    arguments.whole("the number of miners", len(miners), 1, MAX_CONTENDERS)
    entries = {name: _program_and_options(name, entry) for name, entry in miners.items()}
    compiled = {name: device.compile(program, dataset, **options) for name, (program, options) in entries.items()}
    rows, _ = race_compiled(device, compiled, seconds)
    labels = [{"seed": program.seed, "digest": program.digest} for program, _ in entries.values()]
    table = pd.DataFrame([label | row for label, row in zip(labels, rows)]).set_index("setting").rename_axis("miner")
    first = ["mhash_s", "mhash_s_low", "mhash_s_high", "ratio", "ratio_low", "ratio_high", "effect", "verified"]
    return table[first + [name for name in table if name not in first]]


def _program_and_options(name: Any, entry: Any) -> tuple[Program, Mapping[str, Any]]:
    match entry:
        case Program():
            return entry, {}
        case (Program() as program, Mapping() as options):
            return program, options
    raise TypeError(f"miner {name!r} must be a Program or (Program, options), not {reprlib.repr(entry)}")


def rate_columns(device: Device, miner: Miner, timing: Timing) -> dict[str, Any]:
    rates = timing.rates() / 1e6
    low, high = median_interval(rates)
    row = {"mhash_s": np.median(rates), "mhash_s_low": low, "mhash_s_high": high}
    row |= {"mhash_s_device": np.median(timing.rates("device")) / 1e6, "samples": rates, "batch": timing.batch}
    row |= {"compile_ms": miner.compile_ms, **miner.details}
    row |= {"verified": timing.verified, "checked_by": timing.checked_by, "checked_warps": timing.checked_warps}
    if timing.wrong_base is not None:
        advice = bisect_advice(device.name, miner, timing.wrong_base)
        row["detail"] = f"seed {miner.program.seed!r} differs from the CPU at base {timing.wrong_base}. {advice}"
    return row


def race_compiled(
    device: Device, contenders: Mapping[Any, Work], seconds: float, **fixed: Any
) -> tuple[list[dict[str, Any]], dict[Any, Timing]]:
    """Time contenders in turn. Each miner gets a row, with its `ratio` to the first contender."""
    timings = time_alternately(contenders, seconds, **fixed)
    baseline = next(iter(timings.values())).rates()
    rows = [
        {"setting": name, **rate_columns(device, work, timings[name]), **compare(timings[name].rates(), baseline)}
        for name, work in contenders.items()
        if isinstance(work, Miner)
    ]
    return rows, timings


def require_verified(*rows: Row) -> None:
    """For a caller that cannot go on without the figures."""
    for row in rows:
        if not row.get("verified", True):
            raise DeviceError(row["detail"])


def _discredited(row: Row, detail: str) -> Row:
    figures = [name for name in row if "mhash_s" in name or name.startswith(("ratio", "penalty", "samples"))]
    return row | dict.fromkeys(figures, np.nan) | {"verified": False, "detail": detail}


def compile_ahead(run: Run, p: SharedParameters, orders: Iterable[tuple[Program, Dataset, dict[str, Any]]]) -> None:
    """Compile the kernels of a table on all cores, before any is timed. Dask's workers each compile their own."""
    if not p.scheduler:
        run.ask(lambda device: device.compile_ahead(islice(orders, MAX_AHEAD)))


@contextmanager
def opencl_twin(device: Device) -> Iterator[Device | None]:
    """A CUDA device's card as OpenCL has it, or None."""
    twins = "backend == 'opencl' and available and model == @device.model"
    names = devices().query(twins)["device"] if device.backend == "cuda" else []
    with open_device(next(iter(names))) if len(names) else nullcontext() as twin:
        yield twin


# ---- The read limit


class ReadLimit:
    """The rate of a hash if it were only its reads: bare ones, of the same widths and from the same memory.

    Time `probes` in turns with a miner, and `rates` gives the limit in each round. `reads` has the count a hash for
    each width in words.
    """

    def __init__(self, device: Device, dataset: Dataset, reads: Mapping[int, float], seconds: float) -> None:
        self.reads = {width: count for width, count in reads.items() if count}
        self.probes = {width: fastest_probe(device, dataset, width, seconds) for width in self.reads}

    @classmethod
    def of(cls, device: Device, program: Program, dataset: Dataset, seconds: float) -> "ReadLimit":
        """For an honest miner. Loads that repeat, cancel or never reach the hash are not counted."""
        counts: dict[int, float] = {}
        for reads in _workload(program, dataset).reads:
            width = reads.size // WORD_BYTES
            if device.backend == "cpu" and 1 < width < LINE_WORDS:
                width = LINE_WORDS  # a processor fetches whole lines
            counts[width] = counts.get(width, 0) + reads.count
        return cls(device, dataset, counts, seconds)

    @classmethod
    def of_cache(cls, device: Device, program: Program, dataset: Dataset, seconds: float) -> "ReadLimit":
        """For a miner that derives every item: whole lines, over as much memory as the cache takes."""
        lines = _workload(program, dataset).cache_reads.count
        return cls(device, _cache_sized(dataset), {LINE_WORDS: lines}, seconds)

    def rates(self, timings: Mapping[Any, Timing]) -> np.ndarray:
        """Hashes a second. With no reads there is no limit, which is NaN."""
        each = [count / (PROBE_READS * timings[width].rates()) for width, count in self.reads.items()]
        return 1 / np.sum(each, axis=0) if each else np.array([np.nan])

    def columns(self, miner: Timing, timings: Mapping[Any, Timing]) -> Row:
        limit = self.rates(timings)
        return {"limit_mhash_s": np.median(limit) / 1e6} | Ratio.of(miner.rates(), limit).columns("share_of_limit")


def read_limit(device: Device, program: Program, dataset: Dataset, seconds: float = 0) -> float:
    """The Mhash/s that the program's reads allow on this device."""
    limit = ReadLimit.of(device, program, dataset, budget(device, seconds))
    timings = time_alternately(limit.probes, budget(device, seconds)) if limit.probes else {}
    return float(np.median(limit.rates(timings))) / 1e6


def against_read_limit(device: Device, program: Program, dataset: Dataset, seconds: float = 0) -> Row:
    """The direct kernel's rate, in turns with bare reads: `limit_mhash_s`, and `share_of_limit` with its interval."""
    seconds = budget(device, seconds, 2)
    miner = device.compile(program, dataset)
    limit = ReadLimit.of(device, program, dataset, seconds)
    timings = time_alternately({HONEST: miner} | limit.probes, seconds)
    return rate_columns(device, miner, timings[HONEST]) | limit.columns(timings[HONEST], timings)


def fastest_probe(device: Device, dataset: Dataset, width: int, seconds: float, threads: int | None = None) -> Probe:
    timings = time_alternately({probe: probe for probe in device.probes(dataset, width, threads)}, seconds / 2)
    return max(timings, key=lambda probe: timings[probe].rate)


def bare_reads(device: Device, dataset: Dataset, width: int, seconds: float) -> float:
    """Random reads of `width` words a second, by the fastest probe."""
    [timing] = time_alternately({0: fastest_probe(device, dataset, width, seconds)}, seconds).values()
    return PROBE_READS * timing.rate


def line_probe(device: Device, dataset: Dataset, seconds: float, threads: int | None = None) -> Probe:
    """Bare reads of whole lines, over as much memory as the cache takes."""
    return fastest_probe(device, _cache_sized(dataset), LINE_WORDS, seconds, threads)


def _cache_sized(dataset: Dataset) -> Dataset:
    return replace(dataset, log2_words=dataset.cache_log2_words, exact_words=dataset.cache_words // LANES * LANES)


def _workload(program: Program, dataset: Dataset, hot_share: float = 0) -> Workload:
    from ..hardware.workloads import direct_workload  # on demand: the dataflow analysis takes a second to load

    return direct_workload(program, dataset, hot_share)


def listed_card(device: Device) -> str | None:
    """The card model's name for a device, if it has one."""
    return card_named(device.model, memory_bytes=device.memory_bytes) if device.is_gpu else None


def predicted_rate(card: str | None, program: Program, dataset: Dataset, hot_share: float = 0) -> dict[str, float]:
    """A column for the direct kernel's rate by the card model, or none without a card."""
    return {"card_mhash_s": predict_rates(_workload(program, dataset, hot_share), card)["direct"]} if card else {}


# ---- Miners that cheat


def shortcut_options(
    backend: str, program: Program, shortcut: Shortcut | None = None, dataset: Dataset | None = None
) -> dict[str, Any]:
    """A cheater's options. On a GPU, the tuned one derives a repeated word once. The cpu engine always does."""
    shortcut = shortcut or Shortcut()
    merges = shortcut.tuned and backend != "cpu" and unrolls(program, dataset or program.design.dataset())
    return {"shortcut": shortcut, "strategy": "merged" if merges else "direct"}


def shortcut_race(
    device: Device,
    program: Program,
    dataset: Dataset,
    seconds: float = 0,
    shortcuts: Mapping[str, Shortcut] | None = None,
    *,
    line_reads: bool = False,
) -> dict[str, Row]:
    """An honest miner against some that derive words, by default the tuned one that stores nothing.

    Each row's `penalty` is its time over the honest miner's. With `line_reads`, the row of TUNED also gets its
    `share_of_line_reads`: its rate over the rate that bare reads of the cache's lines allow.
    """
    seconds = budget(device, seconds, 3)
    options: dict[str, dict[str, Any]] = {HONEST: {}} | {
        name: shortcut_options(device.backend, program, shortcut, dataset)
        for name, shortcut in (shortcuts or {TUNED: Shortcut()}).items()
    }
    miners = {name: device.compile(program, dataset, **each) for name, each in options.items()}
    limit = ReadLimit.of_cache(device, program, dataset, seconds) if line_reads else None
    raced, timings = race_compiled(device, miners | (limit.probes if limit else {}), seconds)
    rows, honest = dict(zip(miners, raced)), miners[HONEST].hashes(0, 1024)
    if limit and limit.probes:
        rows[TUNED] |= Ratio.of(timings[TUNED].rates(), limit.rates(timings)).columns("share_of_line_reads")
        rows[TUNED]["line_read_samples"] = limit.rates(timings) / 1e6
    for name, miner in miners.items():
        rows[name] |= Ratio.of(timings[HONEST].rates(), timings[name].rates()).columns("penalty")
        if len(wrong := np.flatnonzero(miner.hashes(0, 1024) != honest)):
            advice = bisect_advice(device.name, miner, int(wrong[0]) // LANES * LANES)
            rows[name] = _discredited(
                rows[name], f"the {name} shortcut's hashes differ from the honest miner's. {advice}"
            )
    return rows


def sorting_race(
    device: Device,
    program: Program,
    dataset: Dataset,
    seconds: float = 0,
    *,
    samples: int = SORTED_SAMPLES,
    power: bool = False,
    **options: Any,
) -> Row:
    """The sorting miner's `ratio` to the faster of the unsorted kernels, or only why it was `refused`.

    A whole batch of its hashes is compared with the direct kernel's. `options`, such as `memory`, are the sorter's.
    """
    try:
        sorter: Any = device.compile(program, dataset, strategy="sorted", **options)
    except (DeviceError, ValueError) as refusal:  # too little memory, or a program that it does not take
        return {"refused": str(refusal).rstrip(".")}
    miners = {name: device.compile(program, dataset, strategy=name) for name in UNSORTED}
    base = int(np.random.default_rng().integers(2**32))
    differences = sorter.differences(miners["direct"], base, sorter.capacity)
    (*unsorted, row), timings = race_compiled(
        device, miners | {"sorted": sorter}, seconds or 0.1, samples=samples, batches={"sorted": sorter.capacity}
    )
    best = min(unsorted, key=lambda other: (other["verified"], -other["mhash_s"]))  # a wrong one spoils the row
    gain = Ratio.of(timings["sorted"].rates(), timings[best["setting"]].rates())
    row |= gain.columns("ratio") | {"effect": gain.effect, "baseline": best["setting"]}
    row |= {"direct_mhash_s": best["mhash_s"], "direct_compile_ms": unsorted[0]["compile_ms"]}
    row["hashes_compared"] = sorter.capacity
    if not best["verified"]:
        return _discredited(row, best["detail"])
    if differences:
        advice = bisect_advice(device.name, sorter, base)
        return _discredited(row, f"{differences:,} hashes differ between the strategies. {advice}")
    if power:
        row |= measure_power(device, sorter, sorter.capacity)
        direct = measure_power(device, miners["direct"], unsorted[0]["batch"])
        row |= {f"direct_{name}": value for name, value in direct.items()}
    return row


# ---- On the host


def distinct_loads(program: Program, dataset: Dataset, nonces: int = 1024) -> float:
    """The mean number of different words that a hash reads, taken on the closed form of the same size."""
    if not program.machine.plain:
        return _workload(program, dataset).distinct_loads
    batch = ProgramBatch.of([program])
    if program.loads_per_hash > census_row.MAX_LOADS:
        return np.nan
    engine = Engine(replace(dataset, closed_form=True))
    [row] = engine.census_rows(batch, np.zeros(1, np.uint32), nonces, batch.loads_per_hash)
    return float(row[census_row.DISTINCT] / nonces)


def verify_ms(program: Program, dataset: Dataset, shares: int = 15) -> float:
    """One core's median time for a share that it has not seen before, as a node meets them."""
    verifier, random, times = Verifier(dataset), np.random.default_rng(), []
    for _ in range(shares):
        share = random.bytes(program.design.header_bytes), int(random.integers(2**32))
        start = time.perf_counter()
        verifier.hash_shares(program, [share], threads=1)
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def in_nanojoules(table: pd.DataFrame) -> pd.DataFrame:
    """The table to show. pandas would print a hash's energy in joules as 0.000001."""
    names = {name: name.replace("joules", "nanojoules") for name in table if name.endswith("joules_per_hash")}
    return table.assign(**{name: 1e9 * table[name].astype(float) for name in names}).rename(columns=names).round(3)
