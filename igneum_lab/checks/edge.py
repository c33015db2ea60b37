"""Programs that put each op of a design at the ends of its range."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ..backends.device import Device
from ..backends.reference import Reference
from ..design.dataset import Dataset
from ..design.design import Design
from ..design.ops import Op
from ..design.primitives import WORD_MAX as MAX
from ..design.program import Instruction, Program
from ..designs.igneum import IGNEUM, OPS
from ..words import mix32, pick, select
from .cases import Case, MismatchError, aimed, expect_warps

BASES = (0, 2**20, 0x7FFFFFF0, 0xFFFFFFE0)
_D, _A, _B, _SUM, _NOISE = 1, 2, 3, 4, 5
_ENDS = (0, 1, 31, 32, 2**31 - 1, 2**31, MAX)  # of a word as a number, as a count for a shift, and with a sign
_PROBE = "edge_probe"

Trial = dict[str, int]


@dataclass(frozen=True)
class Edge:
    program: Program
    operands: tuple[tuple[int, int, int], ...] = ()  # before this instruction, this register holds this value


def edge_programs(dataset: Dataset, design: Design = IGNEUM) -> dict[str, Edge]:
    """The prototype's cases for Igneum's ops, and for any other op, the cases that its operands call for."""
    if not design.machine.plain:
        ops = design.machine.ops.values()
        return {f"{op.name} with its operands at their ends": Edge(at_ends(design, dataset, [op])) for op in ops}
    others = [op for name, op in design.machine.ops.items() if name not in OPS]
    derived = {name: _edge(design, op.name, *trials) for op in others for name, trials in _trials(op, dataset).items()}
    return _named_cases(dataset, design) | derived


def at_ends(design: Design, dataset: Dataset, ops: Iterable[Op]) -> Program:
    """For a machine of any shape: a program that runs these ops with registers and fields at their ends.

    An added op mixes each register into all, and then sets each to an end that its value picks. So a few warps meet
    nearly every combination, and no compiler can fold one.
    """
    pages = {dataset.words // read.page_words for op in design.machine.ops.values() for read in op.reads}
    probed = _with_probe(design, (*_ENDS, *sorted(count - last for count in pages for last in (0, 1))))
    code: list[Instruction] = []
    for op in dict.fromkeys(ops):
        for turn, (imm, small) in enumerate(zip(_ENDS, (0, 1, 2, 3, 16, 30, 31))):
            dst = (design.registers - op.results) * (turn % 2)
            fields = {"imm": imm, "imm2": MAX - imm, "rot": _ENDS[turn % 3], "bit": small, "mask": max(small, 1)}
            code.append(Instruction(_PROBE, 0, imm=len(code), bit=7))  # one register in eight stays random
            code.append(Instruction(op.name, dst, 1 % design.registers, 2 % design.registers, **fields))
    return Program([*code, Instruction(_PROBE, 0)], "edge", iterations=2, design=probed)


@lru_cache(maxsize=4)
def _with_probe(design: Design, ends: tuple[int, ...]) -> Design:
    def probe(*, r: list[Any], imm: Any, bit: Any) -> list[Any]:
        whole = reduce(lambda so_far, word: mix32(so_far + word), r, imm)
        mixed = [mix32(whole + place) for place in range(len(r))]
        return [select(word & bit, pick(word >> 3, ends), word) for word in mixed]

    return design.replace(ops={_PROBE: probe})


def _trials(op: Op, dataset: Dataset) -> dict[str, list[Trial]]:
    """Each operand alone at each of its ends, then all of them together at 0 and max."""
    ends: dict[str, tuple[int, ...]] = {name: _ENDS for name in ("d", "a", "b", "imm") if name in op.uses}
    if op.loads:
        width, last = op.line_words or 1, dataset.mask
        ends["a"] = tuple(dict.fromkeys((0, width - 1, width, last - width + 1, last, last + 1, MAX)))
    trials = {f"{op.name} with {name} at its ends": [{name: n} for n in values] for name, values in ends.items()}
    if len(ends) != 1:
        corners = [dict(zip(ends, values)) for values in product((0, MAX), repeat=len(ends))]
        trials[f"{op.name} with every operand at 0 or max"] = corners
    return trials


def _named_cases(dataset: Dataset, design: Design) -> dict[str, Edge]:
    last, case, drawing = dataset.mask, partial(_edge, design), IGNEUM.replace(registers=design.registers)
    loads = drawing.replace(load_weight=100).program("edge/loads").instructions
    no_loads = [replace(i, op="xor") if i.op == "load" else i for i in drawing.program("edge/no-loads").instructions]
    return {
        "rotl by 1 and 31": case("rotl", {"rot": 1}, {"rot": 31}),
        "rotl by 0": case("rotl", {"rot": 0}),
        "rotl by 2 to 30": case("rotl", *({"rot": n} for n in range(2, 31))),
        "rotr by 0": case("rotr", {"a": 0}),
        "rotr by 32": case("rotr", {"a": 32}),
        "rotr by 0xFFFFFFE0": case("rotr", {"a": 0xFFFFFFE0}),
        "rotr by 31, 63 and 1": case("rotr", {"a": 31}, {"a": 63}, {"a": 1}),
        "rotr by 2 to 30, and max": case("rotr", *({"a": n} for n in (*range(2, 31), MAX)), hide=False),
        "mulhi of max × max": case("mulhi", {"d": MAX, "a": MAX}),
        "mulhi of 2^31 × 2, and × 0": case("mulhi", {"d": 2**31, "a": 2}, {"d": 2**31, "a": 0}),
        "shfl with masks 1 to 16": case("shfl", *({"mask": mask} for mask in range(1, 17))),
        "shfl with masks 17 to 31": case("shfl", *({"mask": mask} for mask in range(17, 32))),
        "load at 0 and M + 1": case("load", {"a": 0}, {"a": last + 1}),
        "load at M and max": case("load", {"a": last}, {"a": MAX}),
        "wload at 0, M, M + 1 and max": case("wload", {"a": 0}, {"a": last}, {"a": last + 1}, {"a": MAX}, {}),
        "add past max": case("add", {"d": MAX, "a": 1}, {"d": MAX, "a": MAX, "imm": MAX, "imm2": 1, "bit": 31}),
        "0 − 1": case("sub", {"d": 0, "a": 1}),
        "mul of max × max": case("mul", {"d": MAX, "a": MAX}),
        "mad of max × max": case("mad", {"d": MAX, "a": MAX, "b": MAX}),
        "or and xor with 0 and max": case(("or", "xor"), {"a": 0}, {"a": MAX}),
        "loads made xors": Edge(Program(no_loads, "edge/no-loads", design=design)),
        "64 loads only": Edge(Program(loads, "edge/loads", design=design)),
    }


def _edge(design: Design, ops: str | tuple[str, ...], *trials: Trial, hide: bool = True) -> Edge:
    """Run each op on each trial's operands; what a trial leaves out is random. Every result reaches the hash.

    A compiler folds constants, which tests it but not the hardware. So unless `hide` is off, each trial
    runs again with its constants passed through a shuffle.
    """
    code: list[Instruction] = []
    operands = []
    for op in (ops,) if isinstance(ops, str) else ops:
        for trial in trials:
            fixed = {register: trial[name] for name, register in zip("dab", (_D, _A, _B)) if name in trial}
            for hidden in (False, True) if hide and fixed else (False,):
                code += [Instruction("add", register, _NOISE) for register in (_D, _A, _B) if register not in fixed]
                for register, value in fixed.items():
                    code += [Instruction("sub", register, register)]
                    code += [Instruction("shfl", register, register)] * hidden
                    code += [Instruction("add", register, register, imm=value, imm2=value)]
                operands += [(len(code), register, value) for register, value in fixed.items()]
                code += [Instruction(op, _D, _A, _B, **{k: v for k, v in trial.items() if k not in ("d", "a", "b")})]
                code += [
                    Instruction("rotl", _SUM, rot=5),
                    Instruction("add", _SUM, _D),
                    Instruction("mad", _NOISE, _SUM, 6),
                ]
    code += into_the_hash(design, _SUM)
    return Edge(Program(code, "edge", design=design), tuple(operands))


def into_the_hash(design: Design, register: int) -> list[Instruction]:
    """What carries a register into the 64 bits that a device gives, if the finish leaves it out of them."""
    read = design.machine.registers_read(2)
    return [] if register in read else [Instruction("add", dst, register) for dst in read]


def cases(dataset: Dataset, design: Design = IGNEUM) -> Iterator[Case]:
    for name, edge in edge_programs(dataset, design).items():
        yield Case("edge", name, _check, (edge, dataset), compiles=(edge.program, dataset))
    if design.machine.takes_job:
        yield Case("edge", "header and high half at 0 and max", _jobs, (Program([], "edge", design=design), dataset))


def _jobs(device: Device, program: Program, dataset: Dataset) -> str:
    miner, alone = device.compile(program, dataset), MAX * np.eye(program.machine.header_words + 1, dtype=np.uint32)
    jobs = [alone.min(axis=0), alone.max(axis=0), *alone]
    for job in jobs:
        miner.aim(job)
        expect_warps(device, miner, BASES)
    return f"{len(BASES)} warps equal under each of {len(jobs)} jobs: all words 0, all max, and each alone at max"


def _check(device: Device, edge: Edge, dataset: Dataset) -> str:
    program = edge.program
    if edge.operands:
        # The operands are set whatever the dataset holds, so the proof takes the one that needs no cache.
        trace = Reference(replace(dataset, closed_form=True)).trace(program, BASES[-1])[:-1]
        for index, register, value in edge.operands:
            if (trace[index :: len(program.instructions), register] != value).any():
                raise MismatchError(f"the case is broken: r{register} is not always {value:#x} at instruction {index}")
    expect_warps(device, aimed(device, program, dataset), BASES)
    seen = f"; {len(edge.operands)} operands seen in every iteration" if edge.operands else ""
    return f"{len(BASES)} warps equal{seen}"
