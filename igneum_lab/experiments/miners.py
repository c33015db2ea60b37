"""Can a miner beat the card's random-read limit? The sorting miner against the direct kernel."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from ..backends.device import Device
from ..backends.protocol import DeviceError
from ..backends.timing import FLAT, compare
from ..codegen.emit import MAX_UNROLLED_STEPS, unrolls
from ..design.dataset import SIZE_RANGES, Dataset
from ..design.design import Design
from ..design.generator import epoch_seeds
from ..design.program import Program
from ..designs.igneum import IGNEUM
from ..hardware.cards import predict_cards
from ..hardware.workloads import workload
from ..runs.parameters import Flag
from ..runs.readers import real, several, whole
from ..runs.runner import Run
from ..runs.tables import PUBLISHED, load_results
from . import variants
from .answers import Answer, measured
from .levers import LeverParameters
from .measuring import (
    SORTED_SAMPLES,
    UNSORTED,
    Ratio,
    Row,
    bare_reads,
    compile_ahead,
    opencl_twin,
    race_compiled,
    sorting_race,
)
from .pooling import answered_apart, summarised_apart

TWIN_MEMORY = 8 * 2**30  # for each of two batches on one card
IN_L2_LOG2 = 20  # words that miss any L1, and fit a large L2
SMALL_L2_BYTES = 4 * 2**20  # as an RTX 3070 has
MODELLED_CARD = "H100"
_SORTABLE = f"programs of up to {MAX_UNROLLED_STEPS:,} steps, with one lane a hash and reads of up to 64 bytes"
COLUMNS = ("seed", "direct_mhash_s", "mhash_s", "ratio", "ratio_low", "ratio_high", "limit_ratio", "levels", "verified")
POWER_COLUMNS = ("direct_joules_per_hash", "joules_per_hash")
SETTINGS = {"load_weight": "load_weight", "wide_frac": "wide_frac", "dataset size": "dataset_log2"}  # studies' columns
TARGET_GIB, TARGET_LOG2 = 10, 30  # the batch of a gaming card, and a 4 GiB dataset
# What is asked of the miner on an H100: a title, the rows that show it, and the least ratio.
_TARGETS = [
    ("sorted ÷ direct, in up to 32 GiB", "study == 'programs'", 2),
    ("sorted ÷ direct, in 10 GiB", f"study == 'batch memory' and memory == {TARGET_GIB * 2**30}", 1.45),
    ("sorted ÷ direct, over a 4 GiB dataset", f"study == 'dataset size' and dataset_log2 == {TARGET_LOG2}", 1.3),
    ("sorted on OpenCL ÷ on CUDA", "study == 'OpenCL'", 0.85),
    ("sorted ÷ direct, in slices for a small L2", "study == 'small L2'", np.nan),
]


class Parameters(LeverParameters):
    experiment = "miners"
    memory_gib: Annotated[tuple[float, ...], several(real(0.01, 1024), fewest=0)]
    other_dataset_log2: Annotated[tuple[int, ...], several(whole(*SIZE_RANGES["log2_words"]), fewest=0)]
    lever_programs: Annotated[int, whole(0, 100)]
    target_programs: Annotated[int, whole(1, 100)]
    other_cards: Flag


def comparisons(run: Run, p: Parameters) -> pd.DataFrame:
    """A row for each program and setting; `study` says what was varied.

    Without a GPU, they are the published rows for Igneum, and the card model's predictions for any other design.
    A design that our sorting miner does not take gets the predictions on any device.
    """
    if not unrolls(p.design.program(p.seed), p.dataset):
        return _predictions(
            run, p, f"the sorting miner takes only {_SORTABLE}, and {p.design.name!r} has no such programs"
        )
    if run.ask(_is_gpu):
        plan = _plan(p, run.machine["backend"])
        strategies = [{"strategy": name} for name in (*UNSORTED, "sorted")]
        orders = [(point["program"], point["dataset"], options) for point in plan for options in strategies]
        compile_ahead(run, p, orders)
        return p.noted(run.sweep(_compare, plan, "comparisons").assign(published=False))
    if set(p.design.diff(IGNEUM)) - {"log2_words", "closed_form"}:
        return _predictions(run, p, "this run has no GPU that can sort")
    published = load_results(PUBLISHED, "miners", "comparisons")
    return published[published["run_id"] == published["run_id"].mode().iloc[0]].assign(published=True)


def _is_gpu(device: Device) -> bool:
    return device.is_gpu


def _plan(p: Parameters, backend: str) -> list[dict[str, Any]]:
    def points(study: str, designs: list[Design], seeds: list[Any], memory: int | None = None) -> list[dict[str, Any]]:
        shared = {"study": study, "memory": memory, "seconds": p.seconds}
        return [{"program": d.program(seed), "dataset": d.dataset(p.day), **shared} for d in designs for seed in seeds]

    def seeds_if(has_target: bool) -> list[str]:
        return epoch_seeds(p.seed, p.target_programs if has_target else 1)

    plan = points("programs", [p.design], p.seeds)
    plan[0]["power"] = True
    for gib in p.memory_gib:
        plan += points("batch memory", [p.design], seeds_if(gib == TARGET_GIB), int(gib * 2**30))
    for lever, values in p.axes.items():
        designs = [variants.at(p.design, {lever: value}) for value in values]
        plan += points(lever, designs, epoch_seeds(p.seed, p.lever_programs))
    for study in ("small L2", "OpenCL") if p.other_cards and backend == "cuda" else ():
        plan += points(study, [p.design], [p.seed])
    for size in p.other_dataset_log2:
        plan += points("dataset size", [p.design.replace(log2_words=size)], seeds_if(size == TARGET_LOG2))
    return plan


def _predictions(run: Run, p: Parameters, why: str) -> pd.DataFrame:
    rows = []
    for program in map(p.design.program, p.seeds):
        card = predict_cards(workload(program, p.dataset)).loc[MODELLED_CARD]
        row = {
            "seed": program.seed,
            "digest": program.digest,
            "design": p.design.name,
            "design_digest": p.design.digest,
        }
        for ours, theirs in {
            "direct_mhash_s": "direct_mhash_s",
            "mhash_s": "sorted_mhash_s",
            "ratio": "sorting_gain",
        }.items():
            row |= Ratio.read(card, theirs).columns(ours)
        rows.append(row | {"study": "programs", "basis": "predicted", "refused": why})
    return run.record("predictions", rows).assign(device_model=MODELLED_CARD, backend="predicted", published=False)


def _compare(
    device: Device,
    study: str,
    program: Program,
    dataset: Dataset,
    memory: int | None,
    seconds: float,
    power: bool = False,
) -> Row:
    if study == "OpenCL":
        return _on_opencl(device, program, dataset)
    with _small_l2(device) if study == "small L2" else nullcontext():
        row = sorting_race(device, program, dataset, seconds, power=power, memory=memory, cold=power)
    if loads := row.get("sorted_loads"):
        in_l2 = replace(dataset, log2_words=min(dataset.log2_words, IN_L2_LOG2))
        row["limit_ratio"] = bare_reads(device, in_l2, 1, 0.01) / loads / (1e6 * row["direct_mhash_s"])
    return row


@contextmanager
def _small_l2(device: Any) -> Iterator[None]:
    """Cut the slices as for an older card. This shows their cost and that they are exact, not that card's rate."""
    own, device.runtime.l2_bytes = device.runtime.l2_bytes, SMALL_L2_BYTES
    try:
        yield
    finally:
        device.runtime.l2_bytes = own


def _on_opencl(device: Device, program: Program, dataset: Dataset) -> Row:
    """The same card's sorting miner under OpenCL, against its own under CUDA."""
    options = {"strategy": "sorted", "memory": min(TWIN_MEMORY, device.max_buffer // 8)}
    try:
        with opencl_twin(device) as twin:
            if twin is None:
                return {"refused": f"OpenCL does not list {device.model}"}
            both = {"cuda": device, "opencl": twin}
            miners = {name: each.compile(program, dataset, **options) for name, each in both.items()}
            (cuda, opencl), _ = race_compiled(twin, miners, 0.2, samples=2 * SORTED_SAMPLES)
    except (DeviceError, ValueError) as refusal:
        return {"refused": str(refusal).rstrip(".")}
    return opencl if cuda["verified"] else cuda


@summarised_apart
def targets(table: pd.DataFrame) -> pd.DataFrame:
    """The main ratios with their 95% intervals. The `limit` is the ratio if L2's random reads were the only cost."""
    found, rows = {}, measured(table, "ratio")
    for title, which, target in _TARGETS if "memory" in rows else ():
        if len(chosen := rows.query(which)):
            limits, compared = chosen.reindex(columns=["limit_ratio", "hashes_compared"]).to_numpy(float).T
            found[title] = {
                "programs": len(chosen),
                **Ratio.read(_overall(chosen), "ratio").columns("ratio"),
                "least": chosen["ratio"].min(),
                "most": chosen["ratio"].max(),
                "limit": np.exp(np.log(limits).mean()),
                "target": target,
                "hashes_compared": int(np.nansum(compared)),
            }
    return pd.DataFrame(found.values(), list(found))


def _overall(rows: pd.DataFrame) -> Any:
    """One program's ratio, with the interval of its samples; or the geometric mean, with an interval over programs."""
    return rows.iloc[0] if len(rows) == 1 else compare(rows["ratio"], np.ones(len(rows)))


def of_study(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows of one study that have a ratio."""
    rows = measured(table, "ratio")
    return rows[rows["study"] == name] if len(rows) else rows


def is_predicted(table: pd.DataFrame) -> bool:
    return "basis" in table and bool((table["basis"] == "predicted").any())


@answered_apart
def answer(table: pd.DataFrame) -> Answer:
    """A gap is closed only if it is closed for every program: a miner sorts in the epochs where that pays."""
    memories = of_study(table, "batch memory")
    by_memory = dict(list(memories.groupby("memory"))) if len(memories) else {}
    by_setting = {
        f"{column} {value:g}": rows["ratio"]
        for name, column in SETTINGS.items()
        if len(of_study(table, name))
        for value, rows in of_study(table, name).groupby(column)
    }
    return Answer.of(
        "miners",
        table=table,
        study=partial(of_study, table),
        overall=_overall,
        predicted=is_predicted(table),
        by_memory=by_memory,
        winning=[size for size, rows in by_memory.items() if (rows["effect"] == "higher").all()],
        by_setting=by_setting,
        closed=[name for name, ratios in by_setting.items() if ratios.max() <= 1 + FLAT],
        mixed=[name for name, ratios in by_setting.items() if ratios.min() <= 1 + FLAT < ratios.max()],
    )
