"""Instructions and programs: frozen, checked when made, and named by their content."""

import hashlib
import html
import math
import reprlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common import arguments
from ..words.graph import Graph, Read
from ..words.tape import Tape
from ..words.tracer import Flattener
from .default import default_design, design_or_default
from .machine import Machine, frame_parameters
from .ops import LINE_LOAD, Op
from .primitives import LANES, LINE_WORDS, WORD_MAX, Seed, Words, checked_seed, hex32, keyed_words

if TYPE_CHECKING:
    from .design import Design

DEFAULT_SEED = "igneum-genesis"
MAX_INSTRUCTIONS = 2**14
MAX_ITERATIONS = 2**10
MAX_STEPS = 2**20

REGISTER_FIELDS = ("dst", "src", "src2")  # a Program holds these to its design's registers
FIELD_RANGES = {
    **dict.fromkeys(REGISTER_FIELDS, (0, WORD_MAX)),
    "imm": (0, WORD_MAX),
    "imm2": (0, WORD_MAX),
    "rot": (0, 31),
    "bit": (0, 31),
    "mask": (1, LANES - 1),
}
FIELDS = ("op", *FIELD_RANGES)  # the columns of a program as data
CONSTANT_FIELDS = tuple(name for name in FIELD_RANGES if name not in REGISTER_FIELDS)
_numbers = attrgetter(*FIELD_RANGES)


@dataclass(frozen=True)
class Instruction:
    """One instruction. An op ignores the fields that it does not use."""

    op: str
    dst: int
    src: int = 0
    src2: int = 0
    imm: int = 0
    imm2: int = 0
    rot: int = 0
    bit: int = 0
    mask: int = 1

    def __post_init__(self) -> None:
        dst, src, src2, imm, imm2, rot, bit, mask = numbers = _numbers(self)
        # A generator in Python makes millions of these, so the usual case is settled in one step.
        usual = {*map(type, numbers)} == {int} and type(self.op) is str and mask
        if not usual or (dst | src | src2 | imm | imm2) >> 32 or (rot | bit | mask) >> 5:
            object.__setattr__(self, "op", arguments.text("op", self.op))
            for name, limits in FIELD_RANGES.items():
                object.__setattr__(self, name, arguments.whole(name, getattr(self, name), *limits))

    def text(self, op: Op | None) -> str:
        """The instruction as a listing shows it, with the operands that `op` uses."""
        uses = op.uses if op else {"a", "b", "imm"}
        operands = {
            "a": f"r{self.src}",
            "b": f"r{self.src2}",
            "imm": f"sel[{self.bit}] ? {hex32(self.imm2)} : {hex32(self.imm)}" if "sel" in uses else hex32(self.imm),
            "rot": str(self.rot),
            "mask": f"lane ^ {self.mask}",
        }
        if op and not op.built_in:
            operands |= {name: f"{name}={getattr(self, name)}" for name in ("imm2", "rot", "bit", "mask")}
            operands["imm"] = hex32(self.imm)
        written = f"r{self.dst}" + (f"..r{self.dst + op.results - 1}" if op and op.results > 1 else "")
        return f"{self.op:<5} " + ", ".join([written, *(text for name, text in operands.items() if name in uses)])

    def __str__(self) -> str:
        return self.text(default_design().machine.ops.get(self.op))


@dataclass(frozen=True, repr=False, eq=False)
class Program:
    """Instructions, the seed whose words start the registers, and the design that gives them their meaning.

    `levers` records what the generator was given. It is None for an edited or hand-written program.
    """

    instructions: Sequence[Instruction]
    seed: Seed = DEFAULT_SEED
    iterations: int = 8
    levers: dict[str, Any] | None = field(default=None, init=False, compare=False)
    _: KW_ONLY
    if TYPE_CHECKING:
        design: Design = field(default_factory=default_design)
    else:
        design: InitVar = None  # kept by `replace`, and left out of `asdict`, which gives plain data

    def __post_init__(self, *given: "Design | None") -> None:
        object.__setattr__(self, "instructions", tuple(self.instructions))
        object.__setattr__(self, "seed", checked_seed("seed", self.seed))
        object.__setattr__(self, "iterations", checked_length(len(self.instructions), self.iterations)[1])
        object.__setattr__(self, "design", design_or_default(*given))
        object.__setattr__(self, "_code", encode(self.instructions, self.machine))
        self.seed_words  # noqa: B018 - now, since a user's seed_words does not travel to other processes

    @property
    def machine(self) -> Machine:
        return self.design.machine

    @property
    def code(self) -> Words:
        """The program as data: a row an instruction, with the columns of `FIELDS`."""
        code = self.__dict__["_code"]
        code.flags.writeable = False
        return code

    def edit(self, index: int, **changes: Any) -> "Program":
        """A copy with some fields of one instruction changed: `program.edit(3, op="xor", src=5)`."""
        instructions = list(self.instructions)
        index = arguments.whole("index", index, 0, len(instructions) - 1)
        instructions[index] = replace(instructions[index], **changes)
        return replace(self, instructions=instructions)

    @cached_property
    def seed_words(self) -> tuple[int, ...]:
        return keyed_words("seed_words", self.design.seed_words, self.seed)

    @cached_property
    def digest(self) -> str:
        """A name for the content. An edited program keeps its seed, but not its digest."""
        head = np.array([*self.seed_words, self.iterations], "<u4")
        meaning = b"" if self.machine == default_design().machine else self.machine.digest.encode()
        return "0x" + hashlib.sha256(head.tobytes() + self.code.astype("<u4").tobytes() + meaning).hexdigest()[:16]

    @property
    def ops(self) -> list[Op]:
        """Each instruction's op."""
        return [self.machine.ops[instruction.op] for instruction in self.instructions]

    @property
    def op_mix(self) -> dict[str, int]:
        """Instructions of each op that occurs: most frequent first, then by name."""
        counts = Counter(instruction.op for instruction in self.instructions)
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    @property
    def wide_loads_per_hash(self) -> int:
        return self.iterations * self.op_mix.get("wload", 0)

    @property
    def line_loads_per_hash(self) -> int:
        return self.iterations * self.op_mix.get(LINE_LOAD, 0)

    @cached_property
    def reads(self) -> Counter[Read]:
        """The reads of one hash. Lanes that take parts of a page read it once; otherwise each reads its own."""
        reads = Counter[Read]()
        for name, times in self.op_mix.items():
            for read in self.machine.ops[name].reads:
                reads[read] += self.iterations * times * readers(read, self.machine.lanes)
        return reads

    @property
    def loads_per_hash(self) -> int:
        return self.reads.total()

    @property
    def bytes_per_hash(self) -> int:
        """What the lanes of one hash take from the dataset."""
        lanes = self.machine.lanes
        return 4 * sum(min(read.page_words, lanes * read.words) * times for read, times in self.reads.items())

    @cached_property
    def coupled(self) -> bool:
        """Whether the nonces of a warp take from each other, so that one share costs all 32 hashes."""
        return self.machine.lanes == 1 and any(op.crosses_lanes or "lane" in op.body.uses for op in set(self.ops))

    @property
    def items_per_warp(self) -> int:
        """The items that a verifier derives for 32 nonces, at most."""
        wide = self.wide_loads_per_hash * (self.machine.lanes == 1)  # the warp shares two items for each of these
        items = sum(-(-read.page_words // LINE_WORDS) * times for read, times in self.reads.items())
        return LANES * (items - 2 * wide) + 2 * wide

    @property
    def items_per_share(self) -> int:
        return self.items_per_warp // (1 if self.coupled else LANES)

    @cached_property
    def graph(self) -> Graph:
        """The whole hash as one flat graph of (header, nonce_low, nonce_high, lane). Lane 0 has the hash's words."""
        machine, walker = self.machine, Flattener()
        with Tape(most_steps=math.inf) as tape:
            given = {name: size for name, size in frame_parameters(machine.header_words).items() if name != "w"}
            frame = tape.inputs(given) | {"w": self.seed_words}
            lane = tape.inputs({"lane": None}, {"lane": machine.exchange_lanes - 1})["lane"]
            s = walker.run(machine.start, **frame)
            r = walker.run(machine.spread, s=s, lane=lane * (machine.lanes > 1)) if machine.spread else list(s)
            for iteration in range(self.iterations):
                context = {"sel": r[0], "s": s, "iteration": iteration, "lane": lane}
                for instruction in self.instructions:
                    machine.execute(walker, instruction, r, context)
            proof = walker.run(machine.proof, r=r) if machine.proof else r
            return tape.graph(walker.run(machine.finish, r=proof, **frame), "hash")

    def identity_parts(self) -> tuple[Any, ...]:
        return self.digest, self.seed, self.levers, self.design

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and (self.seed, self.digest) == (other.seed, other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        design = "" if self.design.name == default_design().name else f" of {self.design.name!r}"
        return (
            f"<Program {self.seed!r}{design}: {len(self.instructions)} instructions × {self.iterations} iterations, "
            f"{self.loads_per_hash} loads a hash, digest {self.digest}>"
        )

    def __str__(self) -> str:
        return "\n".join([repr(self), *self._listing()])

    def _listing(self) -> list[str]:
        return [f"{index:>4}  {i.text(op)}" for index, (i, op) in enumerate(zip(self.instructions, self.ops))]

    def _repr_html_(self) -> str:
        lines = [
            f'<b style="color:#d55e00">{line}</b>' if op.loads else line for line, op in zip(self._listing(), self.ops)
        ]
        title = html.escape(repr(self)[1:-1])
        half = max(16, -(-len(lines) // 2))
        columns = ["\n".join(lines[first : first + half]) for first in range(0, len(lines), half)]
        listing = "".join(f'<pre style="margin:0 2em">{column}</pre>' for column in columns)
        return f'<pre>{title}</pre><div style="display:flex;flex-wrap:wrap">{listing}</div>'


@dataclass(frozen=True)
class ProgramBatch:
    """Many programs of one length as arrays, for engines that take the program as data."""

    seed_words: Words  # (programs, 8)
    code: Words  # (programs, instructions, fields)
    iterations: int
    design: "Design"

    @classmethod
    def of(cls, programs: Sequence[Program]) -> "ProgramBatch":
        words, first = np.array([program.seed_words for program in programs], np.uint32), programs[0]
        return cls(words, np.stack([program.code for program in programs]), first.iterations, first.design)

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, which: Any) -> "ProgramBatch":
        return replace(self, seed_words=self.seed_words[which], code=self.code[which])

    def program(self, index: int, seed: Seed) -> Program:
        """One of the programs, whose seed the caller knows."""
        instructions = decode(self.code[index], list(self.machine.ops))
        return Program(instructions, seed, self.iterations, design=self.design)

    @property
    def machine(self) -> Machine:
        return self.design.machine

    @property
    def loads_per_hash(self) -> np.ndarray:
        lanes = self.machine.lanes
        loads = np.array([sum(readers(read, lanes) for read in op.reads) for op in self.machine.ops.values()])
        return self.iterations * loads[self.code[:, :, 0]].sum(axis=1)


def readers(read: Read, lanes: int) -> int:
    return lanes if read.words == read.page_words else 1


def encode(instructions: Sequence[Instruction], machine: Machine) -> Words:
    """Instructions as data, held to the machine's ops and registers."""
    opcodes = machine.opcodes
    for index, i in enumerate(instructions):
        if not isinstance(i, Instruction):
            raise TypeError(f"each of instructions must be an Instruction, not {reprlib.repr(i)}")
        if i.op not in opcodes:
            cure = "line_words=8 or 16" if i.op == LINE_LOAD else "ops={name: function}"
            raise ValueError(
                f"instruction {index}: op must be one of {', '.join(opcodes)}, not {i.op!r}. "
                f"For another, give the program a design with {cure}"
            )
    code = np.array([(opcodes[i.op], *_numbers(i)) for i in instructions], np.uint32).reshape(-1, len(FIELDS))
    require_registers(code, machine)
    return code


def require_registers(code: Words, machine: Machine) -> None:
    """Refuse an instruction that names, or whose results reach, a register that the machine lacks."""
    named = code[:, 1 : 1 + len(REGISTER_FIELDS)].astype(np.int64)
    further = np.array([op.results - 1 for op in machine.ops.values()], np.int64)[code[:, 0]]
    named[:, 0] += further
    for index, place in np.argwhere(named >= machine.registers)[:1]:
        last = machine.registers - 1 - further[index] * (place == 0)
        raise ValueError(
            f"instruction {index}: {REGISTER_FIELDS[place]} must be a register from 0 to {last}, not "
            f"{code[index, 1 + place]}. The design has registers={machine.registers}"
        )


def decode(code: Words, op_names: Sequence[str]) -> list[Instruction]:
    return [Instruction(op_names[op], *numbers) for op, *numbers in code.tolist()]


def checked_length(instruction_count: Any, iterations: Any) -> tuple[int, int]:
    count = arguments.whole("instruction_count", instruction_count, 0, MAX_INSTRUCTIONS)
    repeats = arguments.whole("iterations", iterations, 1, MAX_ITERATIONS)
    if count * repeats > MAX_STEPS:
        raise ValueError(f"{count:,} instructions × {repeats:,} iterations is past the limit of {MAX_STEPS:,}")
    return count, repeats
