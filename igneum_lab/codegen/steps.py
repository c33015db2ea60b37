"""Any machine's ops as simple steps, so that one dataflow analysis serves every design.

A step writes one register from at most two others. An op with several results, or that reads pages, becomes a few
steps that pass values through spare registers. They keep what depends on what, and none of the arithmetic.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from ..design.machine import Machine
from ..design.ops import Op
from ..design.primitives import Words
from ..design.program import CONSTANT_FIELDS, FIELDS, readers
from ..designs.igneum import IGNEUM
from ..words.graph import INPUT, LEAVES, Graph, Loop, Node, Read
from .unrolling import INPUTS, TRAITS

# A step names a register as a field of its instruction plus a number, or as a number alone.
Register = tuple[int, int]
_ALONE, _DST, _SRC, _SRC2 = range(4)
_NAMED: dict[str, Register] = {"d": (_DST, 0), "a": (_SRC, 0), "b": (_SRC2, 0)}


@lru_cache(maxsize=64)
def plain_traits(machine: Machine) -> np.ndarray:
    return np.array([_traits_of(op, machine.lanes) for op in machine.ops.values()], TRAITS)


def _traits_of(op: Op, lanes: int) -> tuple[Any, ...]:
    loads = sum(readers(read, lanes) for read in op.reads)
    return _traits(op.uses, op.xors, loads, int(op.loads), "wide_word" in op.uses, bool(op.line_words))


def _traits(
    uses: Collection[str], xors: bool = False, loads: int = 0, waits: int = 0, wide: bool = False, line: bool = False
) -> tuple[Any, ...]:
    return xors, wide, line, loads, waits, [name in uses for name in INPUTS], [name in uses for name in FIELDS]


class Steps:
    """`traits` describes each kind of step, and `registers` counts the spare ones too."""

    def __init__(self, machine: Machine) -> None:
        self._lanes, self.registers = machine.lanes, machine.registers
        usual = IGNEUM.machine.ops.values()  # the analysis knows some of these by their numbers
        self._kinds: dict[Any, tuple[Any, ...]] = {op: _traits_of(op, machine.lanes) for op in usual}
        self._iteration, self._joined = self._spare(), self._spare()
        self._rows: list[list[int]] = []
        self._step("next iteration", _traits("a"), self._iteration, [self._iteration])
        starts = []
        for op in machine.ops.values():
            starts.append(len(self._rows))
            self._lower(op)
        self._starts, self._counts = np.array(starts), np.diff([*starts, len(self._rows)])
        self._table = np.array(self._rows, np.uint32)
        self.traits = np.array(list(self._kinds.values()), TRAITS)

    def steps_of(self, code: Words) -> tuple[Words, np.ndarray]:
        """One iteration's steps, as a program's data, and the first step of each instruction."""
        counts = self._counts[code[:, 0]]
        firsts = np.cumsum(counts) - counts
        owners = np.repeat(np.arange(len(code)), counts)
        rows = self._table[[0, *(np.arange(len(owners)) + (self._starts[code[:, 0]] - firsts)[owners])]]
        steps = np.vstack([np.zeros(len(FIELDS), np.uint32), code[owners]])
        steps[:, 0] = 0  # so that _ALONE adds nothing
        steps[:, 1:4] = np.take_along_axis(steps, rows[:, 1::2], axis=1) + rows[:, 2::2]
        steps[:, 0] = rows[:, 0]
        return steps, firsts + 1

    def _spare(self) -> Register:
        self.registers += 1
        return _ALONE, self.registers - 1

    def _step(self, kind: Any, traits: tuple[Any, ...], target: Register, sources: list[Register]) -> None:
        self._kinds.setdefault(kind, traits)
        first, second = [*sources, (_ALONE, 0), (_ALONE, 0)][:2]
        self._rows.append([list(self._kinds).index(kind), *target, *first, *second])

    def _lower(self, op: Op) -> None:
        if op.plain:
            self._step(op, _traits_of(op, self._lanes), _NAMED["d"], [_NAMED["a"], _NAMED["b"]])
            return
        body, read_into = op.body, dict[int, Register]()
        for index, kind, _, _ in body.steps:
            if reads := _reads_of(body, index, kind):
                target = self._spare()
                self._value(body, index, read_into, target, reads=reads)
                read_into[index] = target
        if len(body.outputs) == 1:
            term = _term(body)
            self._value(body, body.outputs[0] if term is None else term, read_into, _NAMED["d"], xors=term is not None)
            return
        spares = [self._spare() for _ in body.outputs]  # since a result may overwrite what another needs
        for output, spare in zip(body.outputs, spares):
            self._value(body, output, read_into, spare)
        for place, spare in enumerate(spares):
            self._step("move", _traits("a"), (_DST, place), [spare])

    def _value(
        self,
        body: Graph,
        root: int,
        read_into: dict[int, Register],
        target: Register,
        *,
        reads: dict[Read, int] | None = None,
        xors: bool = False,
    ) -> None:
        """The steps that give one node of an op, from the registers and the earlier reads that it depends on."""
        sources, uses, reached = list[Register](), set[str](), {root}
        for index in range(root, -1, -1):
            kind, operands = body.nodes[index]
            if index not in reached:
                continue
            if index in read_into:
                sources.append(read_into[index])
            elif kind == INPUT:
                name, place = operands
                named = _NAMED | {"r": (_ALONE, place), "iteration": self._iteration}
                sources += [named[name]] if name in named else []
                uses |= {name} & {"sel", *CONSTANT_FIELDS}
            elif kind not in LEAVES:
                reached.update(operands)
        while len(sources) > 2:
            self._step("join", _traits("ab"), self._joined, sources[:2])
            sources[:2] = [self._joined]
        loads = sum(times * readers(read, self._lanes) for read, times in (reads or {}).items())
        traits = _traits(uses | set("ab"[: len(sources)]), xors, loads, sum((reads or {}).values()))
        self._step((body.computing([root]).digest, repr(traits)), traits, target, sources)


steps_for = lru_cache(maxsize=16)(Steps)


def _reads_of(body: Graph, index: int, kind: Any) -> dict[Read, int]:
    """The reads that a node makes itself. Those in a loop count as waiting for each other."""
    if isinstance(kind, Loop):
        count = body.constants[body.nodes[index].operands[0]]
        return {read: count * times for read, times in kind.body.having(Read).items()}
    return {kind: 1} if isinstance(kind, Read) else {}


def _term(body: Graph) -> int | None:
    """The node `t` of an op that is `d ^ t`, where `t` does not depend on `d`."""
    kind, operands = body.nodes[body.outputs[0]]
    for one, other in (operands, operands[::-1]) if kind == "xor" else ():
        if body.nodes[one] == Node(INPUT, ("d", None)) and one not in body.ancestors([other]):
            return other
    return None
