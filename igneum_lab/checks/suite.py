"""The checks as functions that return tables. Each runs in a child process, so a crash or a hang is a failed row.

A table has a row for each case: `check`, `case`, `passed`, `blame` ("device" or "program") and `detail`.
`design` is a Design or its name. Left out, it is the program's, or else the dataset's. A dataset that is left out is
the design's own.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pandas as pd

from ..backends.device import Device
from ..backends.protocol import EXCHANGES, DeviceError
from ..backends.self_test import self_test_program
from ..common import arguments
from ..design.dataset import Dataset
from ..design.design import Design
from ..design.generator import DEFAULT_LOAD_WEIGHT
from ..design.primitives import LANES, Seed, checked_seed
from ..design.program import DEFAULT_SEED, Program
from ..designs.igneum import IGNEUM
from ..designs.loading import load_design
from . import edge, fuzz, memory, randomness
from .cases import Case, compile_for, verdicts
from .sandbox import Target, sandboxed

NONCES = 2**20
_DEFAULT = Dataset()
_CASES_AT_ONCE = 128


class _Unset(int):
    """A default that gives way to the design's own value, as the same number from a caller does not."""


_LOAD_WEIGHT, _WIDE_FRAC = _Unset(DEFAULT_LOAD_WEIGHT), _Unset(0)


def table(device: Target, cases: Iterable[Case]) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    coming = iter(cases)
    with sandboxed(device) as sandbox:
        while some := list(islice(coming, _CASES_AT_ONCE)):
            compile_for(sandbox, some)
            rows += verdicts(sandbox, some)
    return pd.DataFrame(rows, columns=["check", "case", "passed", "blame", "detail"])


def exchange_paths(device: Target) -> list[str | None]:
    """The OpenCL paths to test: local memory, and shuffles where sub-groups have 32 lanes. Elsewhere, just None."""
    with sandboxed(device) as sandbox:
        return sandbox.call(_usable_exchanges) if sandbox.name.startswith("opencl") else [None]


def _usable_exchanges(device: Device) -> list[str]:
    usable = ["local"]
    for path in set(device.exchanges) - {"local"}:
        with suppress(DeviceError):
            device.compile(self_test_program(IGNEUM), Dataset(log2_words=5, closed_form=True), exchange=path)
            usable.append(path)
    return sorted(usable, key=EXCHANGES.index)


def check_dataset(
    device: Target = "auto", dataset: Dataset = _DEFAULT, *, design: Design | str | None = None
) -> pd.DataFrame:
    """Compare the device's whole cache and whole dataset with the CPU's. `design` supplies the item mixer."""
    design, dataset = _subject(design, dataset)
    return table(device, memory.dataset_cases(replace(dataset, design=design)))


def check_fuzz(
    device: Target = "auto",
    dataset: Dataset = _DEFAULT,
    count: int = 200,
    *,
    lever_count: int | None = None,
    fuzz_seed: str = fuzz.DEFAULT_FUZZ_SEED,
    load_weight: int = _LOAD_WEIGHT,
    wide_frac: int = _WIDE_FRAC,
    design: Design | str | None = None,
) -> pd.DataFrame:
    """`count` programs with the prototype's seeds, then `lever_count` (a tenth as many) with random levers."""
    count = arguments.whole("count", count, 0, fuzz.MAX_CASES)
    lever_count = arguments.whole(
        "lever_count", -(-count // 10) if lever_count is None else lever_count, 0, fuzz.MAX_CASES
    )
    if not count + lever_count:
        raise ValueError("count and lever_count are both 0, so nothing would be checked")
    design, dataset = _subject(design, dataset, load_weight=load_weight, wide_frac=wide_frac)
    plain = fuzz.prototype_stream(arguments.text("fuzz_seed", fuzz_seed), count, design)
    return table(device, fuzz.cases(chain(plain, fuzz.lever_stream(fuzz_seed, lever_count, design)), dataset))


def check_edge(
    device: Target = "auto", dataset: Dataset = _DEFAULT, *, design: Design | str | None = None
) -> pd.DataFrame:
    """Every op at the ends of its range."""
    design, dataset = _subject(design, dataset)
    return table(device, edge.cases(dataset, design))


def check_stats(
    device: Target = "auto",
    dataset: Dataset = _DEFAULT,
    seed: Seed = DEFAULT_SEED,
    *,
    nonces: int = NONCES,
    load_weight: int = _LOAD_WEIGHT,
    wide_frac: int = _WIDE_FRAC,
    design: Design | str | None = None,
) -> pd.DataFrame:
    """The prototype's statistics, for the seed and two more. A failure here usually blames the program."""
    design, dataset = _subject(design, dataset, load_weight=load_weight, wide_frac=wide_frac)
    seed, suffixes = checked_seed("seed", seed), ("", "/stats1", "/stats2")
    seeds: list[Seed] = [seed + end if isinstance(seed, str) else seed + end.encode() for end in suffixes]
    programs = [design.program(each) for each in seeds]
    return table(device, randomness.cases(programs, dataset, _nonces(nonces)))


def check_determinism(
    device: Target = "auto",
    dataset: Dataset = _DEFAULT,
    program: Program | None = None,
    *,
    nonces: int = NONCES,
    design: Design | str | None = None,
) -> pd.DataFrame:
    """Repeated runs, compiles and builds give the same bits."""
    return table(device, memory.determinism_cases(*_program_and_dataset(design, program, dataset), _nonces(nonces)))


def check_memory(
    device: Target = "auto",
    dataset: Dataset = _DEFAULT,
    program: Program | None = None,
    *,
    nonces: int = NONCES,
    design: Design | str | None = None,
) -> pd.DataFrame:
    """The prototype's memcheck: every index is masked, and ranges that wrap are right."""
    return table(device, memory.memcheck_cases(*_program_and_dataset(design, program, dataset), _nonces(nonces)))


def _subject(design: Design | str | None, dataset: Dataset, **levers: int) -> tuple[Design, Dataset]:
    """The design with the levers that were given, and the dataset to check it on."""
    arguments.instance("dataset", dataset, Dataset)
    design = dataset.design if design is None else load_design(design)
    given = {name: value for name, value in levers.items() if not isinstance(value, _Unset)}
    return design.replace(**given) if given else design, design.dataset() if dataset is _DEFAULT else dataset


def _program_and_dataset(
    design: Design | str | None, program: Program | None, dataset: Dataset
) -> tuple[Program, Dataset]:
    if program is None:
        design, dataset = _subject(design, dataset)
        return design.program(), dataset
    arguments.instance("program", program, Program)
    design, dataset = _subject(program.design if design is None else design, dataset)
    return program if design == program.design else replace(program, design=design), dataset


def _nonces(value: int) -> int:
    return arguments.whole("nonces", value, 8 * LANES, 2**24, step=LANES)
