"""Mining without pause, with the checks that find a hot card's errors and say where they lie."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...backends.cpu.verifier import Verifier
from ...backends.device import Device
from ...backends.power import Monitor
from ...backends.protocol import CHECKSUM_BLOCK, DeviceError, Miner, Pace, Shortcut, checksums
from ...checks.cases import aimed, true_warps
from ...checks.memory import cpu_builder, pieces
from ...design.dataset import Dataset
from ...design.primitives import LANES, WORD_MAX, hex32
from ...design.program import Program
from ...hardware.facts import load_facts
from ..measuring import listed_card, predicted_rate, read_limit

CPU_SHARE = SCAN_SHARE = 0.02  # of the time, for the CPU's warps and for scans of the dataset
ALL_CHECKS_SHARE = 0.08  # with comparing the repeats and storing the rows, which cannot wait
RANDOM_WARPS = 2  # in each round that the CPU checks
LARGEST_LAUNCH = 2**25  # two of them are held at once, in 512 MiB
PROBE_SECONDS = 0.15

_MOST_SHIFT = 32  # warps
_MOST_HITS = 4
_MOST_BLOCKS = 64  # that one scan reads back
_CONVINCING = 8  # rounds that go wrong with reads, while the control stays right for as long: 1 in 256 by chance
_ERRORS = ("wrong_hashes", "wrong_words", "failures")
_ROUND_COUNTS = ("hashes", "compared", "wrong_hashes", "checked_warps", "checked_hits")


@dataclass
class Round:
    """Two launches. `seconds` is their wall time, and `cpu_seconds` that of the CPU's check."""

    hashes: int
    compared: int
    seconds: float
    wrong_hashes: int = 0
    checked_warps: int = 0
    checked_hits: int = 0
    cpu_seconds: float = 0
    detail: str = ""


class Repeater:
    """Hashes every range twice, which finds errors far rarer than the CPU could check for."""

    def __init__(self, miner: Miner) -> None:
        self.miner, self._verifier, self._random = miner, Verifier(miner.dataset), np.random.default_rng()
        self.pace = Pace(miner.first_launch, min(miner.capacity, LARGEST_LAUNCH))
        self._spare: Any = None  # two buffers take turns, so a hash that is not written differs from its twin

    def round(self, warps: int) -> Round:
        """Hash a fresh range twice, and compare the two on the device. The CPU checks `warps`, and then the hits too.

        The first launch starts some warps early. Each nonce then falls to two different threads, so that a unit
        which is always wrong does not agree with itself.
        """
        output, count = self.miner.output, self.pace.size
        base = int(self._random.integers(2**32))
        shift = LANES * int(self._random.integers(1, _MOST_SHIFT + 1))
        seconds = self._launch((base - shift) & WORD_MAX, count + shift, nullcontext())
        first = self._spare = output.take(self._spare)
        seconds += self._launch(base, count, self.pace.timing(count))
        result = Round(2 * count + shift, 2 * count, seconds, output.differences(count, first, shift))
        if result.wrong_hashes:
            result.detail = f"{result.wrong_hashes:,} of the {count:,} hashes from nonce {base} differed when repeated"
        if warps:
            self._check_on_cpu(result, base, count, warps)
        return result

    def _launch(self, base: int, count: int, pacing: AbstractContextManager[None]) -> float:
        self.miner.output.reserve(self.pace.size + LANES * _MOST_SHIFT)
        start = time.perf_counter()
        with pacing:
            self.miner.launch(base, count)
        return time.perf_counter() - start

    def _check_on_cpu(self, result: Round, base: int, count: int, warps: int) -> None:
        start, output = time.perf_counter(), self.miner.output
        _, hits, _ = output.below(count, 2**64 // count, _MOST_HITS)  # about one hash wins
        places = (LANES * np.union1d(hits // LANES, self._random.integers(count // LANES, size=warps))).tolist()
        bases = [(base + place) & WORD_MAX for place in places]
        got = np.stack([output.read(place, LANES) for place in places])
        wrong = got != true_warps(self.miner, bases, self._verifier)
        if wrong.any():
            result.wrong_hashes = max(result.wrong_hashes, int(wrong.sum()))  # the repeat may have counted the same
            result.detail = f"the warp at base {bases[wrong.any(axis=1).argmax()]} differs from the CPU's"
        result.checked_warps, result.checked_hits = len(bases), len(hits)
        result.cpu_seconds = time.perf_counter() - start


@dataclass(frozen=True)
class Scan:
    """`wrong_words` is a lower bound. They are `stored` wrongly unless they were right when read again."""

    wrong_words: int = 0
    stored: bool = False
    detail: str = ""


class DatasetWatch:
    """Holds checksums of the whole dataset as the CPU builds it, which a device can match at its full bandwidth."""

    def __init__(self, device: Device, dataset: Dataset) -> None:
        self._device, self._dataset, self._build = device, dataset, cpu_builder(dataset)
        self._wanted = np.concatenate([checksums(self._build(piece)) for piece in pieces(dataset.words)])

    def scan(self) -> Scan:
        wrong_sums = np.flatnonzero(self._device.checksums(self._dataset) != self._wanted)
        if not len(wrong_sums):
            return Scan()
        wrong_words: list[str] = []
        for first in (np.unique(wrong_sums // LANES)[:_MOST_BLOCKS] * CHECKSUM_BLOCK).tolist():
            wanted = self._build(range(first, min(first + CHECKSUM_BLOCK, self._dataset.words)))
            got = self._device.stored(self._dataset).read(first, len(wanted))
            wrong_words += [
                f"dataset word {first + at} is {hex32(got[at])} on the device, not {hex32(wanted[at])}"
                for at in np.flatnonzero(got != wanted)[:LANES]
            ]
        if not wrong_words:
            return Scan(len(wrong_sums), detail="the device misread words that are right when read again")
        return Scan(max(len(wrong_words), len(wrong_sums)), True, wrong_words[0])


class Diagnosis:
    """Whether the memory or the arithmetic is at fault.

    Wrong hashes are put down to the memory if the next scan finds wrong words. If it does not, a control tells the
    two apart: the same program, with no reads at all.
    """

    def __init__(self) -> None:
        self.unexplained = 0  # rounds with wrong hashes since the last scan
        self._suspicious = 0  # such rounds where the dataset then proved whole
        self._since_control = 0  # rounds with wrong hashes while the control took its turns
        self._wrong_words = self._wrong_control = False

    @property
    def wants_control(self) -> bool:
        return self._suspicious > 0 and not self._wrong_control and self._since_control < _CONVINCING

    def saw_wrong_hashes(self, *, reads: bool) -> None:
        self.unexplained += reads
        self._wrong_control |= not reads

    def saw(self, scan: Scan) -> None:
        if scan.wrong_words:
            self._wrong_words = True
        else:
            self._since_control += self.unexplained * self.wants_control
            self._suspicious += self.unexplained
        self.unexplained = 0

    def columns(self) -> dict[str, str]:
        """The verdict on the whole soak so far."""
        verdicts = {}
        if self._wrong_control:
            verdicts["arithmetic"] = "The arithmetic is at fault: hashes go wrong even with no reads at all."
        if self._wrong_words:
            verdicts["memory"] = "The memory is at fault: words of the dataset were wrong."
        if not verdicts and self._since_control >= _CONVINCING:
            verdicts["memory"] = "The memory is at fault: hashes go wrong only when they read the dataset."
        if not verdicts and self._suspicious:
            verdicts["arithmetic"] = (
                "The arithmetic is probably at fault, since the dataset is intact. Too few hashes went wrong to "
                "rule out faulty reads: a longer soak would tell."
            )
        return {"fault": " and ".join(verdicts), "diagnosis": " ".join(verdicts.values())}


@dataclass
class Allowance:
    """Holds one kind of check to a share of the time."""

    share: float
    spent: float = 0
    last: float = 0

    def permits(self, elapsed: float) -> bool:
        return self.spent + self.last <= self.share * elapsed

    def charge(self, seconds: float) -> None:
        self.spent += seconds
        self.last = seconds


class Soak:
    """Mines interval after interval, and gives a row for each. Its clock starts once the first program is ready."""

    def __init__(self, device: Device, dataset: Dataset, first: Program) -> None:
        self._device, self._dataset = device.self_test(first.design, dataset), dataset
        self._watch, self._diagnosis = DatasetWatch(device, dataset), Diagnosis()
        self._cpu, self._scans = Allowance(CPU_SHARE), Allowance(SCAN_SHARE)
        self._sums: Any = Counter()  # the counts and seconds of the interval in progress
        self._detail = ""
        self._not_checking = 0.0  # seconds of the intervals that are over
        self.ended_early = self._failed = False
        self._prepare(first)
        for _ in range(2):  # the first compiles, and the second shows what a scan costs
            self._scan()
        self._scans.spent = self._sums["other_seconds"] = 0
        self._monitor = Monitor(device)
        self._start = self._interval_start = time.perf_counter()

    def interval(self, program: Program, until: float, last: bool) -> dict[str, Any]:
        """Mine until the clock reads `until` seconds. Ctrl-C, or a driver's failure, makes this the last interval."""
        with self._stoppable():
            if program is not self._program:
                self._prepare(program)
            self._step(must_check=True)
            while self._elapsed < until:
                self._step()
            if self._diagnosis.unexplained:
                self._scan()
        end, sensors = time.perf_counter(), self._monitor.take()
        if (last or self.ended_early) and not self._failed:
            with self._stoppable():
                self._scan()
        return self._row(end, sensors)

    def close(self) -> None:
        self._monitor.close()

    @property
    def _elapsed(self) -> float:
        return time.perf_counter() - self._start

    def _may(self, check: Allowance) -> bool:
        """A check waits for its own allowance, and also while all checks together are near their limit."""
        elapsed = self._elapsed
        checking = elapsed - self._not_checking - self._sums["mining_seconds"] - self._sums["other_seconds"]
        return check.permits(elapsed) and checking + check.last <= ALL_CHECKS_SHARE * elapsed

    def _prepare(self, program: Program) -> None:
        self._program = program
        self._mining: Repeater | None = None
        self._control: Repeater | None = None
        with self._not_a_check():
            self._yardsticks = _yardsticks(self._device, program, self._dataset)
            self._mining = self._warmed(self._dataset)

    def _warmed(self, dataset: Dataset, shortcut: Shortcut | None = None) -> Repeater:
        """Compile, and grow the launches. These rounds are checked like any other, but they are not timed."""
        repeater, size = Repeater(aimed(self._device, self._program, dataset, shortcut=shortcut)), 0
        while size < repeater.pace.size:
            size = repeater.pace.size
            self._count(repeater.round(1), reads=not shortcut)
        return repeater

    def _step(self, *, must_check: bool = False) -> None:
        self._mining = self._mining or self._warmed(self._dataset)
        warps = RANDOM_WARPS if must_check or self._may(self._cpu) else 0
        start = time.perf_counter()
        try:
            result = self._mining.round(warps)
        except BaseException:  # a round that is cut short counts as neither mining nor checking
            self._sums["other_seconds"] += time.perf_counter() - start
            raise
        self._count(result, reads=True)
        self._sums.update(timed_hashes=result.hashes, mining_seconds=result.seconds)
        if warps:
            self._cpu.charge(result.cpu_seconds)
        if self._diagnosis.wants_control:
            with self._not_a_check():  # the same program with no reads at all, for as long
                self._control = self._control or self._warmed(replace(self._dataset, closed_form=True), Shortcut())
                until = time.perf_counter() + result.seconds
                while time.perf_counter() < until:
                    self._count(self._control.round(warps), reads=False)
        if self._may(self._scans):
            self._scan()

    def _count(self, result: Round, *, reads: bool) -> None:
        self._sums.update({name: getattr(result, name) for name in _ROUND_COUNTS})
        if result.wrong_hashes:
            self._diagnosis.saw_wrong_hashes(reads=reads)
            self._detail = self._detail or result.detail

    def _scan(self) -> None:
        start, scan = time.perf_counter(), self._watch.scan()
        self._diagnosis.saw(scan)
        self._sums.update(scans=1, wrong_words=scan.wrong_words)
        self._detail = scan.detail or self._detail
        if scan.stored:  # so that the next errors are new ones, the dataset is built again
            self._mining = None
            self._device.release()
        self._scans.charge(time.perf_counter() - start)

    @contextmanager
    def _not_a_check(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._sums["other_seconds"] += time.perf_counter() - start

    @contextmanager
    def _stoppable(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.ended_early = True
        except DeviceError as error:  # a card that is pushed too far often takes its driver down
            self.ended_early = self._failed = True
            self._detail = str(error)
            self._sums["failures"] += 1

    def _row(self, end: float, sensors: dict[str, Any]) -> dict[str, Any]:
        sums, seconds = self._sums, end - self._interval_start
        errors, mining = sum(sums[name] for name in _ERRORS), sums["mining_seconds"]
        row = {"elapsed": end - self._start, "seconds": seconds, "mining_seconds": float(mining), "errors": errors}
        row["checking_seconds"] = seconds - mining - sums["other_seconds"]
        row["mhash_s"] = sums["timed_hashes"] / mining / 1e6 if mining and not errors else np.nan
        row |= {name: int(sums[name]) for name in (*_ROUND_COUNTS, *_ERRORS, "scans")}
        row |= {"verified": not errors and sums["compared"] > 0, "detail": self._detail}
        self._not_checking += mining + sums["other_seconds"]
        self._sums, self._detail, self._interval_start = Counter(), "", end
        return row | self._yardsticks | sensors | self._diagnosis.columns()


def _yardsticks(device: Device, program: Program, dataset: Dataset) -> dict[str, Any]:
    """What a rate is set beside: the rate if the hash were only its reads, and the prediction for a listed card."""
    limit = read_limit(device, program, dataset, PROBE_SECONDS)
    figures: dict[str, Any] = {"limit_mhash_s": limit if np.isfinite(limit) else np.nan}
    if card := listed_card(device):
        figures |= {"card": card, "predicted_mhash_s": predicted_rate(card, program, dataset)["card_mhash_s"] or np.nan}
        figures["published_mhash_s"] = load_facts().by_name[f"cards.{card}.mhash_s"].value
    return figures
