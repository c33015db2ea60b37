"""Random programs of a design, held to the CPU. They are drawn here, so a generator need not reach the child."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..backends.device import Device
from ..codegen import emit
from ..design.dataset import Dataset
from ..design.design import Design
from ..design.primitives import SplitMix64
from ..design.program import Program
from ..designs import igneum
from .cases import Case, MismatchError, aimed, expect_warps, shrunk_to, size_in_words
from .sandbox import cache_reads

DEFAULT_FUZZ_SEED = "igneum-fuzz-2026-10-03"
MAX_CASES = 10**6
_MOST_CACHE_READS = 2**29  # to build a case's dataset

Draw = tuple[Program, int, list[int]]  # with the dataset's log2 size, and four bases


def prototype_stream(master: str, count: int, design: Design = igneum.IGNEUM) -> Iterator[Draw]:
    stream = SplitMix64.from_text(f"fuzz/{master}")
    for index in range(count):
        program = design.program(f"{master}/{index}/{stream.draw():016x}")
        yield program, 24 + 2 * stream.below(3), stream.words(4).tolist()


def lever_stream(master: str, count: int, design: Design = igneum.IGNEUM) -> Iterator[Draw]:
    """Programs with random iterations, and random values of those levers whose range is known."""
    stream = SplitMix64.from_text(f"fuzz-levers/{master}")
    for index in range(count):
        seed = f"{master}/levers/{index}/{stream.draw():016x}"
        drawn = {"load_weight": stream.below(101), "wide_frac": stream.below(101)}
        drawn["instruction_count"], iterations = 1 + stream.below(96), 1 + stream.below(10)
        levers = {name: value for name, value in drawn.items() if name in design.generator_keywords}
        if design.portable:  # a built-in generator's levers are counts
            levers |= {name: 1 + stream.below(n) for name, n in design.levers.items() if type(n) is int and n > 0}
        program = _first_allowed(design, seed, levers | {"iterations": iterations}, {"iterations": iterations})
        yield program, 5 + stream.below(24), stream.words(4).tolist()


def _first_allowed(design: Design, seed: str, *choices: dict[str, Any]) -> Program:
    """A user's generator or rule may refuse values that it was never meant for, and that is no fault."""
    for changes in choices:
        with suppress(TypeError, ValueError):
            changed = design.replace(**changes)
            if changed.digest:  # which draws other seeds, as sending the program will
                return changed.program(seed)
    return design.program(seed)


def cases(draws: Iterator[Draw], dataset: Dataset) -> Iterator[Case]:
    """`dataset` gives the day and mode, and caps the size that each case draws. So does a dear item."""
    affordable = (_MOST_CACHE_READS * dataset.words // max(cache_reads(dataset), 1)).bit_length() - 1
    for program, log2_words, bases in draws:
        sized = shrunk_to(min(log2_words, affordable), dataset, program)
        yield Case("fuzz", str(program.seed), _fuzz, (program, sized, bases), compiles=(program, sized))


def _fuzz(device: Device, program: Program, dataset: Dataset, bases: list[int]) -> str:
    if program.design.generator is igneum.generator:
        _expect_igneums_contract(program)
    expect_masked(device, program, dataset)
    expect_warps(device, aimed(device, program, dataset), bases)
    under = ", under a random header" * program.machine.takes_job
    return f"{size_in_words(dataset)}, {program.loads_per_hash} loads a hash, {len(bases)} warps equal{under}"


def _expect_igneums_contract(program: Program) -> None:
    for index, i in enumerate(program.instructions):  # Instruction holds the other ranges itself
        if i.src == i.dst or i.rot == 0 or i.mask not in (1, 2, 4, 8, 16):
            raise MismatchError(f"instruction {index} breaks the generator's contract: {i!r}")


def expect_masked(device: Device, program: Program, dataset: Dataset) -> None:
    for dialect in emit.EXTENSIONS:
        text = getattr(device, "patch", str)(emit.kernel_source(program, dataset, dialect))
        if lines := emit.unmasked_indices(text):
            raise MismatchError(f"the {dialect} source reads the dataset at an unmasked index: {lines[0]}")
