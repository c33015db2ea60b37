"""Counts a hash's work from its design's graphs, for the card and chip models."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..codegen.dataflow import LIVE, Dataflow, analyse, static_figures
from ..codegen.emit import unrolls
from ..codegen.schedule import Costs, schedule
from ..common import arguments
from ..design.dataset import DEFAULT_DAY, Dataset
from ..design.design import Design
from ..design.generator import epoch_seeds
from ..design.ops import LINE_LOAD, Op
from ..design.primitives import LANES, Seed
from ..design.program import CONSTANT_FIELDS, DEFAULT_SEED, Instruction, Program
from ..designs.loading import load_design
from ..words.graph import Graph, Read
from ..words.tracer import rewritten
from .counting import Excerpt, operations
from .workload import WORD_BYTES, Ops, Reads, SortingPlan, Workload

CONTROL = "Ethash"
EPOCHS = 15
_COMPARED_INSTRUCTIONS = 512  # of each epoch's program, for their variety
_QUICK = Costs(sweeps=30)  # leaves 2 to 7% more state than the miner's own annealing, in a twentieth of the time

_excerpt = lru_cache(maxsize=1)(Excerpt)


def workload(program: Program, dataset: Dataset, *, hot_share: float = 0, sorting: bool = True) -> Workload:
    """What one hash of `program` costs. Without `sorting` it is quicker, and has no plan for a sorting miner."""
    arguments.instance("program", program, Program)
    arguments.instance("dataset", dataset, Dataset)
    if not isinstance(hot_share, int | float | np.number) or not 0 <= hot_share <= 1:
        raise ValueError(f"hot_share must be a fraction from 0 to 1, not {hot_share!r}")
    excerpt, work = _excerpt(program), direct_workload(program, dataset, hot_share)
    work = replace(work, state_bytes=excerpt.state_bytes(), crossing_bytes=excerpt.crossing_bytes())
    if not arguments.flag("sorting", sorting):
        return work
    return replace(work, plans=_plans(analyse(program), work) if unrolls(program, dataset) else (_carrying(work),))


def direct_workload(program: Program, dataset: Dataset, hot_share: float = 0) -> Workload:
    """All but what only sorting miners and chips pay. It is quick enough for every program of a table."""
    machine, recipe = program.machine, dataset.recipe
    in_each_lane = sum((operations(graph) for graph in (machine.spread, machine.proof) if graph), Ops())
    frame = operations(machine.opening) + operations(machine.closing) + in_each_lane * machine.lanes
    item_ops, item_reads = _item(recipe.item, dataset.item_rounds)
    chained = recipe.has_cache and not (recipe.cache_stir and recipe.cache_passes)
    return Workload(
        name=program.design.name,
        loads=program.loads_per_hash,
        **(_counts_by_dataflow(program) if machine.plain else _counts_by_excerpt(program)),
        variety=_variety(program.design),
        fixed_ops=frame if frame.total else Ops(simple=1),  # even a constant must be compared with the target
        table_bytes=WORD_BYTES * machine.table_words,
        dataset_bytes=WORD_BYTES * dataset.words,
        cache_bytes=WORD_BYTES * dataset.cache_words * recipe.has_cache,
        item_bytes=WORD_BYTES * recipe.item_words,
        item_reads=item_reads,
        item_ops=item_ops,
        chain_lines=(recipe.cache_chain or dataset.cache_lines) if chained else 1,
        line_ops=operations(recipe.cache_line) if chained and recipe.cache_line else Ops(),
        hot_share=hot_share,
    )


def typical(design: Design, seed: Seed = DEFAULT_SEED, day: Seed = DEFAULT_DAY) -> Workload:
    """The workload of a design's median epoch."""
    return workload(typical_program(design, seed), design.dataset(day))


def typical_program(design: Design, seed: Seed = DEFAULT_SEED) -> Program:
    """The median of some epochs, by distinct loads, and among equals by arithmetic."""
    seeds = epoch_seeds(seed, EPOCHS)
    batch = design.programs(seeds)
    loads = static_figures(batch)["needed_loads"] if design.machine.plain else batch.loads_per_hash
    sizes = np.array([op.body.size for op in design.machine.ops.values()])
    median = int(np.lexsort((sizes[batch.code[:, :, 0]].sum(axis=1), loads))[EPOCHS // 2])
    return batch.program(median, seeds[median])


@cache
def deployed(name: str) -> Workload:
    """The typical workload of a built-in design, such as "kawpow". Ethash's is named CONTROL."""
    work = typical(load_design(name))
    return replace(work, name=CONTROL) if name == "ethash" else work


@lru_cache(maxsize=16)
def _item(item: Graph, rounds: int) -> tuple[Ops, int]:
    """An item's operations and reads. The day's constants stay unknown, since a chip cannot wire them in."""
    graph = rewritten(item, flat=True, rounds=rounds)
    return operations(graph), sum(graph.having(Read).values())


def _operands_as_written(program: Program) -> int:
    return program.iterations * program.machine.lanes * sum(map(_operands, program.ops))


def _operands(op: Op) -> int:
    return len(op.body.uses & {"d", "a", "b", "sel"}) + len(op.body.places("r")) + op.results


@lru_cache(maxsize=16)
def _variety(design: Design) -> float:
    """How far the epochs differ in their wiring, on average over the operands and results of their instructions.

    Other constants, or other names for the registers, need no other wires.
    """
    batch, ops = design.programs(epoch_seeds(DEFAULT_SEED, EPOCHS)), list(design.machine.ops.values())
    wires = defaultdict(list)  # what each epoch joins to each port
    for code in batch.code[:, :_COMPARED_INSTRUCTIONS, :4]:
        for port, wire in _wiring(code.tolist(), ops).items():
            wires[port].append(wire)
    differing = [np.log(len(set(each))) / np.log(max(2, len(each))) for each in wires.values()]
    return float(np.average(differing, weights=[*map(len, wires.values())])) if wires else 0.0


def _wiring(code: list[list[int]], ops: list[Op]) -> dict[tuple[int, object], object]:
    """Each operand's source, by instruction. Any other port differs as its whole instruction does.

    The first of two passes finds the sources that lie in the iteration before.
    """
    sources: dict[int, tuple[int, int]] = {}
    wiring: dict[tuple[int, object], object] = {}
    for place, (opcode, dst, src, src2) in [*enumerate(code)] * 2:
        op, registers = ops[opcode], {"d": dst, "a": src, "b": src2}
        fed = {(place, name): sources.get(register) for name, register in registers.items() if name in op.body.uses}
        wiring.update(fed.items())
        wiring |= {(place, port): (opcode, *fed.values()) for port in range(_operands(op) - len(fed))}
        sources |= {dst + result: (place, result) for result in range(op.results)}
    return wiring


def _counts_by_excerpt(program: Program) -> dict[str, Any]:
    excerpt = _excerpt(program)
    return {
        "needed": excerpt.reads(),
        "depth": excerpt.depth(),
        "program_ops": excerpt.operations(),
        "operands": _operands_as_written(program),
        "lookups": excerpt.lookups(),
    }


def _counts_by_dataflow(program: Program) -> dict[str, Any]:
    """The dataflow analysis knows which of a plain machine's ops repeat, cancel or never reach the hash."""
    dataflow = analyse(program)
    uses = Counter(node.op for node in dataflow.nodes.values())
    needed = (
        Reads(uses["load"], WORD_BYTES),
        Reads(uses[LINE_LOAD], WORD_BYTES * dataflow.machine.line_words),
        Reads(uses["wload"] / LANES, WORD_BYTES * LANES, hashes=LANES),
    )
    live = float(np.mean(dataflow.fates == LIVE)) if len(dataflow.fates) else 1
    values = Counter((node.op, node.instruction) for node in dataflow.nodes.values())
    costs = (_value_cost(dataflow.machine.ops[op], instruction) * times for (op, instruction), times in values.items())
    return {
        "needed": tuple(reads for reads in needed if reads.count),
        "depth": max((node.depth for node in dataflow.nodes.values()), default=0),
        "program_ops": sum(costs, Ops()),
        "operands": _operands_as_written(program) * live,
    }


def _value_cost(op: Op, instruction: Instruction) -> Ops:
    """Of a node of the dataflow. Where an op xors a term into its register, that xor is a node of its own."""
    fields = {name: getattr(instruction, name) for name in CONSTANT_FIELDS if name in op.uses}
    return _with_fields(op.body, **fields) + Ops(simple=-(op.xors and op.name != "xor"))


@lru_cache(maxsize=256)
def _with_fields(body: Graph, **fields: int) -> Ops:
    return operations(rewritten(body, flat=True, **fields))


def _sortable_loads(work: Workload) -> float:
    return sum(reads.count for reads in work.needed if reads.hashes == 1)


def _carrying(work: Workload) -> SortingPlan:
    """For any design: queue the hash's live state at the slice that its next read needs, and take it up there."""
    loads = _sortable_loads(work)
    return SortingPlan(work.depth + 1, loads, 2 * work.state_bytes * loads, 2 * work.state_bytes + 8)


def _plans(dataflow: Dataflow, work: Workload) -> tuple[SortingPlan, ...]:
    """The miner's own plan. Where that leaves loads unsorted, also one for cards whose random reads are dearer."""
    own = _plan(dataflow, _QUICK)
    if own.sorted_loads >= 0.95 * _sortable_loads(work):
        return (own,)
    return own, _plan(dataflow, replace(_QUICK, direct_load=1000))


def _plan(dataflow: Dataflow, costs: Costs) -> SortingPlan:
    made = schedule(dataflow, costs)
    parked = WORD_BYTES * made.planes + 8 * made.width + 8  # a queue's request and answer, padded; the hash
    return SortingPlan(len(made.levels), made.sorted_loads, round(WORD_BYTES * made.state_words), parked)
