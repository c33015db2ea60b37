"""The tour's widgets and tables."""

import html
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ipywidgets as widgets
import pandas as pd

from ..backends.cpu.device import CpuDevice
from ..backends.cpu.verifier import Verifier
from ..backends.reference import Reference
from ..common.install import RESULTS, in_workspace
from ..design.dataset import Dataset
from ..design.design import Design
from ..design.ops import Op
from ..design.program import Program, ProgramBatch
from ..designs.igneum import IGNEUM
from ..experiments import variants
from ..experiments.answers import Answer, counted, paragraph
from ..experiments.census import figures, totals
from ..hardware.cards import predict_cards
from ..hardware.workloads import direct_workload
from ..runs.parameters import SharedParameters
from ..runs.tables import PUBLISHED, latest, load_results
from ..words.graph import Graph, Walker

_CARDS = ["RTX 4090", "H100"]
_SHOWN_LANES = 8
_SHOWN_OPERATIONS = 16  # in an op's formula
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "xor": "^", "and": "&", "or": "|", "shl": "<<", "shr": ">>"}
_HEADINGS = {
    "loads_per_hash": "loads a hash",
    "distinct_loads": "distinct loads",
    "mhash_s": "Mhash/s",
    "mhash_s_low": "95% interval, from",
    "mhash_s_high": "to",
    "verify_ms": "ms to verify a share",
    "verified": "CPU agrees",
}


class Parameters(SharedParameters):
    experiment = "tour"


class _Formula(Walker):
    """Writes a graph as an expression."""

    def operate(self, kind: str, operands: Sequence[Any]) -> str:
        if kind in _SIGNS:
            return f"({operands[0]} {_SIGNS[kind]} {operands[1]})"
        return f"{kind}({', '.join(map(str, operands))})"

    def read(self, kind: Any, page: Any, part: Any) -> list[str]:
        return [f"page({page})[{place}]" for place in range(kind.words)]

    def lookup(self, kind: Any, index: Any) -> str:
        return f"table[{index}]"

    def exchange(self, kind: Any, x: Any, n: Any) -> str:
        return f"from_lane({x}, {f'lane ^ {n}' if kind.xor else n})"

    def of(self, graph: Graph) -> str:
        names = {name: [f"{name}[{k}]" for k in range(size)] if size else name for name, size in graph.parameters}
        written = str(self.run(graph, **names)[0])
        return written[1:-1] if written.startswith("(") else written


def _meaning(op: Op) -> str:
    if op.results == 1 and op.graph.size <= _SHOWN_OPERATIONS:
        return f"d = {_Formula().of(op.graph)}"
    return f"{counted(op.graph.size, 'operation')}, into {counted(op.results, 'register')}"


def key(program: Program) -> pd.DataFrame:
    """What each op of a program's listing does."""
    rows = {
        name: {
            "instructions": count,
            "does": _meaning(program.machine.ops[name]),
            "reads": ", ".join(f"{4 * read.page_words} bytes" for read in program.machine.ops[name].reads),
        }
        for name, count in program.op_mix.items()
    }
    return pd.DataFrame(rows.values(), index=list(rows))


def stepper(program: Program, dataset: Dataset, base: int = 0) -> widgets.Widget:
    """A slider over one warp's trace. The registers that the step wrote are marked."""
    trace, ops = Reference(dataset).trace(program, base), program.ops

    def show(step: int) -> str:
        title, written = "the registers after init", range(0)
        if step:
            iteration, index = divmod(step - 1, len(program.instructions))
            instruction = program.instructions[index]
            title = f"iteration {iteration}, instruction {index}: {instruction.text(ops[index])}"
            written = range(instruction.dst, instruction.dst + ops[index].results)
        lines = [
            f"r{r:<3}" + "  ".join(f"{word:08x}" for word in words[:_SHOWN_LANES])
            for r, words in enumerate(trace[step])
        ]
        lines = [f'<b style="color:#d55e00">{line}</b>' if r in written else line for r, line in enumerate(lines)]
        head = "    " + "  ".join(f"{f'lane {lane}':<8}" for lane in range(_SHOWN_LANES))
        return "<pre>" + "\n".join([title, head, *lines]) + "</pre>"

    return _live(show, step=(0, len(trace) - 1))


def levers(seed: str, design: Design = IGNEUM) -> widgets.Widget:
    """Sliders for both levers, with the program, its cost, and its predicted rate on two cards."""
    ignored = variants.ignored(design.replace(accept=None), {"load_weight": (10, 40), "wide_frac": (0, 100)})

    def show(load_weight: int, wide_frac: int) -> str:
        program = design.replace(load_weight=load_weight, wide_frac=wide_frac).program(seed)
        profile = figures.profile(program)
        dataset = replace(program.design.dataset(), log2_words=28)
        text = paragraph(
            "tour",
            "cost",
            program=program,
            ignored=ignored,
            needed=profile["needed_loads"],
            wide=profile["needed_wide_loads"],
            spared=program.loads_per_hash - profile["needed_loads"],
            rates=predict_cards(direct_workload(program, dataset, profile["hot_share"])).loc[_CARDS],
            next_wide=None if "wide_frac" in ignored else _next_wide(program),
        )
        return f'<p class="mathjax_ignore tex2jax_ignore">{html.escape(text)}</p>{program._repr_html_()}'

    return _live(show, load_weight=(design.load_weight, 100), wide_frac=(design.wide_frac, 100))


def _next_wide(program: Program) -> int | None:
    """A program has few loads, so most steps of the slider change nothing. This is the next that does."""
    design, wide = program.design, program.wide_loads_per_hash
    steps = range(design.wide_frac + 1, 101)
    return next(
        (n for n in steps if design.replace(wide_frac=n).program(program.seed).wide_loads_per_hash != wide), None
    )


def _live(show: Callable[..., str], **ranges: tuple[int, int]) -> widgets.Widget:
    """A slider for each (start, most), over HTML that follows them."""
    sliders = {
        name: widgets.IntSlider(start, 0, most, description=name, layout={"width": "32em"})
        for name, (start, most) in ranges.items()
    }
    view = widgets.HTML()

    def update(_: Any = None) -> None:
        try:
            shown = show(**{name: slider.value for name, slider in sliders.items()})
        except Exception as error:  # JupyterLab would hide it, and leave the last setting's figures standing
            shown = (
                f"<p>There is nothing to show at this setting. {type(error).__name__}: {html.escape(str(error))}</p>"
            )
        view.value = f'<div style="line-height:1.35">{shown}</div>'

    for slider in sliders.values():
        slider.observe(update, "value")
    update()
    return widgets.VBox([*sliders.values(), view])


def heading(column: str) -> str:
    """A column's name in words."""
    return _HEADINGS.get(column, column.replace("_gib", ", GiB").replace("_mib", ", MiB").replace("_", " "))


def side_by_side(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """The main figures of some rows from `measure`."""
    return pd.DataFrame(rows.values(), index=list(rows))[list(_HEADINGS)].rename(columns=heading).round(3)


def first_hashes(programs: dict[str, Program], dataset: Dataset) -> pd.DataFrame:
    """The leading 64 bits of each program's hashes of the first nonces."""
    rows = {name: Verifier(dataset).hash_warps(program, [0])[0, :3] for name, program in programs.items()}
    return pd.DataFrame(rows).map("{:016x}".format).rename("nonce {}".format).T


def verdict(program: Program) -> Answer:
    """Whether a program has any of the weaknesses that the census counts. It is a census of that one program."""
    batch, dataset = ProgramBatch.of([program]), Dataset(closed_form=True)
    seeds: list[Any] = [program.seed]
    with CpuDevice() as cpu:
        rows = figures.census_of(cpu, seeds, batch, dataset, figures.NONCES, state=True)
    counts, [row] = totals.weaknesses(rows), rows.to_dict("records")
    found = [name for name, count in counts.items() if count]
    return Answer.of("tour", "verdict", seed=program.seed, row=row, found=found, looked_for=len(counts))


def sweeps(results_dir: str = RESULTS) -> pd.DataFrame:
    """The published sweeps and your own, if you have any yet, with their `source`."""
    sources = {"published": load_results(PUBLISHED)}
    if any(in_workspace(results_dir).rglob("sweep.*.jsonl")) or in_workspace(results_dir).is_file():
        sources["yours"] = load_results(results_dir)
    return pd.concat(
        [latest(rows).assign(source=name) for name, rows in sources.items() if len(rows)], ignore_index=True
    )
