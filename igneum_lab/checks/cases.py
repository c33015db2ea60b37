"""What every check is made of: cases that run in a sandbox, their verdicts, and advice on a wrong warp."""

import dataclasses
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.device import Device
from ..backends.protocol import DeviceError, Judge, Miner, Options
from ..common import arguments
from ..design.dataset import SIZE_RANGES, Dataset
from ..design.design import Design
from ..design.drawing import GENERATOR_FIELDS
from ..design.primitives import LANES, WORD_MAX, Hashes, SplitMix64, Words, hex64
from ..design.program import Program
from ..design.shares import NONCE_MAX, checked_header, job_words, leading, warp_table, zero_job
from ..designs.loading import loaded_as
from .sandbox import Sandbox


class WeakProgramError(Exception):
    """The device agrees with the CPU, but the program's output does not look random."""


class MismatchError(Exception):
    """The device, or the code that was generated for it, is wrong."""


class WrongWarpError(MismatchError):
    """Holds what was seen, the device's name and the Suspect.

    The advice is worded by whoever reads the error, since a child process knows nothing of design files.
    """

    def __str__(self) -> str:
        seen, device, suspect = self.args
        return f"{seen}\n{suspect.advice(device)}\n{suspect.program}"


@dataclass(frozen=True)
class Case:
    """`function(device, *arguments)` returns what it saw, or raises one of the errors above."""

    check: str
    name: str
    function: Callable[..., str]
    arguments: tuple[Any, ...] = ()
    compiles: tuple[Program, Dataset] | None = None  # the direct kernel that it needs, which can be made ahead


def compile_for(sandbox: Sandbox, cases: Iterable[Case]) -> None:
    """Make the cases' kernels on all cores, ahead of their verdicts."""
    if kernels := [case.compiles for case in cases if case.compiles]:
        with suppress(DeviceError):  # the case that is to blame will meet it again
            sandbox.call(_compile_ahead, kernels)


def _compile_ahead(device: Device, kernels: list[tuple[Program, Dataset]]) -> None:
    device.compile_ahead((program, dataset, {}) for program, dataset in kernels)


def verdicts(sandbox: Sandbox, cases: Iterable[Case]) -> Iterator[dict[str, Any]]:
    """A row for each case. `blame` keeps a wrong device apart from a weak program."""
    for case in cases:
        try:
            blame, detail = "", sandbox.call(case.function, *case.arguments)
        except WeakProgramError as weakness:
            blame, detail = "program", str(weakness)
        except (MismatchError, DeviceError) as failure:
            blame, detail = "device", str(failure)
        yield {"check": case.check, "case": case.name, "passed": not blame, "blame": blame, "detail": detail}


def size_in_words(dataset: Dataset) -> str:
    return f"{dataset.words:,} words" if dataset.exact_words else f"2^{dataset.log2_words} words"


def shrunk_to(log2_words: int, dataset: Dataset, program: Program) -> Dataset:
    """The dataset with at most so many words, or as few as hold the program's pages and table.

    One whose size is no power of two stays so, since its pages are then found by another method.
    """
    least = (program.machine.least_dataset_words - 1).bit_length()
    if dataset.exact_words:
        least = max(least + 1, 8)
    if (log2_words := max(log2_words, least)) >= dataset.log2_words:
        return dataset
    return dataclasses.replace(dataset, log2_words=log2_words, exact_words=dataset.exact_words and 2**log2_words - 96)


def checked_job(program: Program, header: bytes | None, base: int) -> tuple[bytes, int]:
    """A header and a first nonce from a user. Only a design that reads them may have a header or a high half."""
    takes_job, length = program.machine.takes_job, program.design.header_bytes
    header = bytes(length) if header is None else checked_header(header, length)
    if any(header) and not takes_job:
        raise ValueError(f"the design {program.design.name!r} reads no header. Leave it out, or name one that does")
    return header, arguments.whole("base", base, 0, NONCE_MAX if takes_job else WORD_MAX)


def job_of(program: Program) -> Words:
    """A header and a high half that the seed picks, so that a kernel which drops them fails. Zeros if none is read."""
    if not program.machine.takes_job:
        return zero_job(program.machine)
    return SplitMix64.from_text(f"job/{program.seed!s}").words(program.machine.header_words + 1)


def aimed(device: Device, program: Program, dataset: Dataset, **options: Any) -> Miner:
    """A miner that hashes under the program's `job_of`."""
    miner = device.compile(program, dataset, **options)
    miner.aim(job_of(program))
    return miner


def true_warps(miner: Miner, bases: Sequence[int], judge: Judge | None = None) -> Hashes:
    """What the CPU gives for the warps at `bases`, under the miner's header and high half."""
    return leading((judge or miner.judge()).hash_table(miner.program, warp_table(bases, miner.job)))


def expect_warps(device: Device, miner: Miner, bases: Sequence[int], hashes: np.ndarray | None = None) -> None:
    """Hold the miner's warps at `bases`, or `hashes` that it made earlier, to the CPU."""
    got = np.stack([miner.hashes(base, LANES) for base in bases]) if hashes is None else hashes
    for base, seen, wanted in zip(bases, got, true_warps(miner, bases)):
        if len(lanes := np.flatnonzero(seen != wanted)):
            suspect = Suspect.of(miner, base)
            raise WrongWarpError(
                f"seed {miner.program.seed!r}, {size_in_words(miner.dataset)}, {suspect.place}: "
                f"lanes {lanes.tolist()} differ. "
                f"Lane {lanes[0]} is {hex64(seen[lanes[0]])} on {device.name}, not {hex64(wanted[lanes[0]])}.",
                device.name,
                suspect,
            )


# The fields of a design that the bisect command has a flag for. It takes any other number through --set.
FIELD_FLAGS = {
    "log2_words": "dataset_log2",
    "cache_log2_words": "cache_log2",
    **{name: name for name in ("item_rounds", "load_weight", "wide_frac", "instruction_count", "iterations")},
}


@dataclass(frozen=True)
class Suspect:
    """A warp as one miner hashes it. `base` is a whole 64-bit nonce."""

    program: Program
    dataset: Dataset
    options: Options
    base: int
    header: bytes

    @classmethod
    def of(cls, miner: Miner, base: int) -> "Suspect":
        header, high = miner.job[:-1].astype("<u4").tobytes(), int(miner.job[-1])
        return cls(miner.program, miner.dataset, miner.options, high << 32 | int(base), header)

    @property
    def job(self) -> Words:
        return job_words(self.header, self.base >> 32)

    @property
    def keywords(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        usual = vars(Options(cold=self.options.cold))
        return {name: value for name, value in vars(self.options).items() if value != usual[name]}

    @property
    def place(self) -> str:
        return f"base {self.base}" + (f" under header {self.header.hex()}" if any(self.header) else "")

    def advice(self, device: str) -> str:
        described = _program_flags(self.program, self.dataset)
        if described is None:
            given = self.keywords | ({"header": self.header} if any(self.header) else {})
            rest = "".join(f", {name}={value!r}" for name, value in given.items())
            return (
                f"To find the instruction, call igneum_lab.bisect(program, dataset, {device!r}, {self.base}{rest}) "
                f"with this program of the design {self.program.design.name!r} and {self.dataset}."
            )
        values = {name: value for name, value in self.keywords.items() if name != "shortcut"}
        values |= {"header": self.header.hex()} if any(self.header) else {}
        switches = []
        if shortcut := self.options.shortcut:
            values |= {"stored": shortcut.stored, "keep_every": shortcut.keep_every}
            switches = ["--shortcut"] + ["--untuned"] * (not shortcut.tuned)
        flags = [*_flags({"device": device, "base": self.base}), *described, *switches, *_flags(values)]
        return f"To find the instruction, run: igneum-lab bisect {shlex.join(flags)}"


def bisect_advice(device: str, miner: Miner, base: int) -> str:
    return Suspect.of(miner, base).advice(device)


def _flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def _program_flags(program: Program, dataset: Dataset) -> list[str] | None:
    """Flags that are known to give this very program and dataset, or None if no command line does."""
    for name, origin in loaded_as(program.design.name) if type(program.seed) is type(dataset.day) is str else ():
        changes = _changes(origin, program, dataset)
        with suppress(TypeError, ValueError):
            again = origin.replace(**changes, closed_form=origin.closed_form or dataset.closed_form)
            if again.program(program.seed) == program and again.dataset(dataset.day) == dataset:
                values = {"design": name, "seed": program.seed, "day": dataset.day}
                values |= {FIELD_FLAGS[field]: value for field, value in changes.items() if field in FIELD_FLAGS}
                others = [f"--set={field}={value}" for field, value in changes.items() if field not in FIELD_FLAGS]
                return [*_flags(values), *others, *["--closed-form"] * dataset.closed_form]
    return None


def _changes(origin: Design, program: Program, dataset: Dataset) -> dict[str, Any]:
    """The numbers in which a program and a dataset depart from a design, but for those that its generator ignores."""
    as_the_day_has_them = origin.day_sizes and dataset.design.day_sizes and dataset.exact_words
    sizes = {name: getattr(dataset, name) for name in (["item_rounds"] if as_the_day_has_them else SIZE_RANGES)}
    ignored = set(GENERATOR_FIELDS) - {"registers", "line_words", *origin.generator_keywords}
    numbers = program.design.numbers | sizes | {"iterations": program.iterations}
    return {name: value for name, value in numbers.items() if name not in ignored and value != origin.numbers.get(name)}
