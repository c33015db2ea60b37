"""Kernel source in each dialect. The arithmetic comes from a design's graphs, and the loops from `kernels/`."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import jinja2

from ..common import arguments
from ..common.install import BUNDLED
from ..design.dataset import CLOSED_FORM, Dataset
from ..design.ops import Op
from ..design.primitives import LANES, MAX_REGISTERS, hex32, hex64
from ..design.program import Instruction, Program
from ..words import mix32
from ..words.tracer import trace
from .lowering import ONE_LANE_A_THREAD, Tuning, lowered
from .render import Scope, rendered
from .rounds import rounds_of

if TYPE_CHECKING:
    from .dataflow import Dataflow

EXTENSIONS = {"cuda": "cu", "opencl": "cl", "metal": "metal"}
MAX_UNROLLED_STEPS = 2**13


def kernel_source(program: Program, dataset: Dataset, dialect: str = "cuda", *, inline: bool = False) -> str:
    """The hash kernel in "cuda", "opencl" or "metal". With `inline`, it derives each word that it reads."""
    arguments.instance("program", program, Program)
    arguments.instance("dataset", dataset, Dataset)
    return hash_source(dialect, program, dataset, shortcut=inline, group=256 if dialect == "cuda" else LANES)


def source(dialect: str, *templates: str, group: int = LANES, exchange: int = 0, **values: Any) -> str:
    """A whole translation unit: the dialect's prelude, then each template."""
    if not isinstance(dialect, str) or dialect not in EXTENSIONS:
        raise ValueError(f"dialect must be one of {', '.join(EXTENSIONS)}, not {dialect!r}")
    values |= {"dialect": dialect, "group": group, "exchange": exchange}
    return "\n".join(render(template, **values) for template in ("prelude.j2", *templates))


def hash_source(dialect: str, program: Program, dataset: Dataset, *, merged: bool = False, **values: Any) -> str:
    """The hash kernel. `merged` emits the dataflow graph, in which repeated and cancelled loads are gone."""
    return source(
        dialect, "hash.j2", program=program, dataset=dataset, graph=unrolled(program) if merged else None, **values
    )


def wide_shortcut_source(dialect: str, program: Program, dataset: Dataset, batch: int, **values: Any) -> str:
    """The shortcut's kernel that pools the items of wide loads. A thread hashes `batch` nonces."""
    graph = unrolled(program)
    values |= {"graph": graph, "batch": batch, "rounds": rounds_of(graph, batch)}
    return source(dialect, "wide.j2", program=program, dataset=dataset, **values)


def can_unroll(program: Program, dataset: Dataset) -> bool:
    """Whether the kernels that are written from the dataflow graph can run it."""
    return program.machine.plain and not dataset.exact_words


def unrolls(program: Program, dataset: Dataset) -> bool:
    """Whether it is also short enough, so that the merged and the sorted strategies take it."""
    return can_unroll(program, dataset) and program.iterations * len(program.code) <= MAX_UNROLLED_STEPS


def unrolled(program: Program) -> "Dataflow":
    from .dataflow import analyse  # on demand: its first use compiles

    steps = program.iterations * len(program.instructions)
    if steps > MAX_UNROLLED_STEPS:
        raise ValueError(f"this strategy unrolls the program, up to {MAX_UNROLLED_STEPS:,} steps; it has {steps:,}")
    return analyse(program)


def render(template: str, **values: Any) -> str:
    if "program" in values:
        program, plainly = values["program"], values.get("shortcut") or values.get("form") == "trace"
        tuning = ONE_LANE_A_THREAD if plainly else values.get("tuning", Tuning())
        values = {"machine": program.machine, "lowering": partial(lowered, program, tuning)} | values
    return _environment().get_template(template).render(values)


def unmasked_indices(text: str) -> list[str]:
    """The lines of a hash kernel that read the dataset at an index which the mask does not bound."""
    bound = r"(& mask|% \d+u)"
    bounded = re.compile(
        rf"DATASET\((\w+ {bound}|\(LANE_ZERO\(\w+\) {bound} & ~31u\) \+ lane)\)|FOLD_LINE\(\w+, \w+ {bound}\)"
    )
    body = text[text.index("igneum_hash(") :].partition("\n}")[0]
    reads = re.compile(r"DATASET\(|FOLD_LINE\(|dataset\[")
    return [line.strip() for line in body.splitlines() if reads.search(bounded.sub("", line))]


def op_value(op: Op, operands: Mapping[str, str], select: str = "") -> str:
    """`op.value` in C, over the macros of `kernels/`. `operands` names the registers, the fields and `mask`.

    It may also give `theirs`, the value that an exchange between lanes has already fetched. `select` names a
    function to call in place of `?:`.
    """
    a = operands.get("a")
    bound = operands.get("bound", "& mask")
    if op.line_words:
        return f"FOLD_LINE({operands.get('d', '0u')}, {a} {bound})"
    if not op.built_in:
        return f"op_{op.name}({', '.join(operands[name] for name in own_parameters(op))})"
    outside = {
        "word": f"DATASET({a} {bound})",
        "wide_word": f"DATASET(({operands.get('theirs', f'LANE_ZERO({a})')} {bound} & ~31u) + lane)",
        "neighbour": operands.get("theirs", f"LANE_XOR({a}, {operands['mask']})"),
    }
    return rendered(op.value, {**operands, **outside}, named=False, select=select).results[0]


def op_result(op: Op, operands: Mapping[str, str]) -> str:
    """The new `d` in C. A term is one name or one call, so it needs no brackets."""
    return f"{operands['d']} ^ {op_value(op, operands)}" if op.xors else op_value(op, operands)


def own_parameters(op: Op) -> list[str]:
    """The parameters of the C function of a user's op."""
    return [name for name, _ in op.graph.parameters if name in op.uses]


def _constants(i: Instruction) -> dict[str, str]:
    return {"imm": _word(i.imm), "imm2": _word(i.imm2), "rot": f"{i.rot}u", "bit": f"{i.bit}u", "mask": f"{i.mask}u"}


def _expression(i: Instruction, op: Op, dataset: Dataset | None = None) -> str:
    operands = {"d": f"r{i.dst}", "a": f"r{i.src}", "b": f"r{i.src2}", "sel": "sel", **_constants(i)}
    return op_result(op, operands | ({"bound": f"% {dataset.words}u"} if dataset and dataset.exact_words else {}))


def _node_text(graph: "Dataflow", index: int, suffix: str = "", select: str = "") -> str:
    node = graph.nodes[index]
    operands = {name: _value(source, suffix) for name, source in node.inputs.items()} | _constants(node.instruction)
    op = graph.machine.ops[node.op]
    return op_result(op, operands) if node.op == "xor" else op_value(op, operands, select)


def _statement(graph: "Dataflow", index: int, select: str = "") -> str:
    return f"const u32 {_value(index)} = {_node_text(graph, index, select=select)};"


def _interpreted(op: Op) -> str:
    """The op for a kernel that reads its instruction from `code`, and has made any exchange already."""
    fields = {"imm": "code.y", "imm2": "code.z", "rot": "BYTE(code.w, 0)", "bit": "BYTE(code.w, 1)", "mask": ""}
    registers = {"d": "d", "a": "a", "b": "REGISTER(BYTE(code.x, 3))", "sel": "sel", "theirs": "theirs"}
    return op_result(op, fields | registers)


def _value(node: int, suffix: str = "") -> str:
    return "0u" if node == MAX_REGISTERS else f"{'r' if node < MAX_REGISTERS else 'v'}{node}{suffix}"


def _scope(prefix: str = "", native: bool = True, *, caller: Callable[[Scope], str]) -> str:
    """`{% call(c) scope() %}` gives its block a Scope, and puts what the block needs at file scope before it."""
    scope = Scope(prefix, native)
    text = caller(scope)
    return scope.definitions + text


def _word(value: int) -> str:
    return hex32(value) + "u"


def _c_string(text: str) -> str:
    """A literal that is safe in code and comments alike: anything unusual, `?` and `*` too, is in octal."""
    plain = re.compile(rb"[\w \-./=:,]")
    return '"' + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(BUNDLED / "kernels"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=False,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "word": _word,
        "words": lambda values: ", ".join(map(_word, values)),
        "hash": lambda value: hex64(value) + "ull",
        "value": _value,
        "c_string": _c_string,
    }
    environment.globals |= {
        "scope": _scope,
        "CLOSED_FORM": CLOSED_FORM.item,
        "MIX32": trace("mix32", mix32, {"x": None}),
    }
    environment.globals |= {
        "node_text": _node_text,
        "elements": lambda array, count: [f"{array}[{place}]" for place in range(count)],
        "rendered": rendered,
        "own_parameters": own_parameters,
    }
    environment.globals |= {"expression": _expression, "statement": _statement, "interpreted": _interpreted}
    # What a template assumes unless it is told otherwise.
    environment.globals |= {"pack": False, "form": "range", "graph": None, "lanes_in_step": False}
    environment.globals |= {"shortcut": False, "tuned": True, "keep_every": 1, "stored_words": 0, "pooled": False}
    return environment
