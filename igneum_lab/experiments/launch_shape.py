"""What limits this device? Launch shapes, the roofline, and program length."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd

from ..backends.device import Device
from ..backends.power import measure_power
from ..backends.protocol import PROBE_READS, DeviceError, Miner
from ..common.limits import core_count
from ..design.dataset import Dataset
from ..design.primitives import LANES
from ..design.program import MAX_INSTRUCTIONS, MAX_STEPS, Program
from ..runs.readers import whole
from ..runs.runner import Run
from .answers import Answer, measured, omissions
from .levers import LEVERS, LeverParameters, program_names
from .measuring import (
    Ratio,
    ReadLimit,
    budget,
    compile_ahead,
    distinct_loads,
    fastest_probe,
    listed_card,
    measure,
    predicted_rate,
    race_compiled,
)
from .pooling import answered_apart

GROUPS = (32, 64, 128, 256, 512, 1024)
LENGTHS = (1, 3, 10, 30, 100)
_MOST_OPERATIONS = 2**15  # in a lengthened program, past which a compile takes minutes
CONTROL = "default again"
SHAPE_COLUMNS = ("setting", "mhash_s", "ratio", "effect", "registers", "occupancy", "refused")
POWER_COLUMNS = ("watts", "joules_per_hash", "core_mhz", "throttling")


class Parameters(LeverParameters):
    experiment = "launch_shape"
    longest: Annotated[int, whole(1, max(LENGTHS))]


def shapes(run: Run, p: Parameters) -> pd.DataFrame:
    """Each group size, exchange path or thread count against the default, which also runs against itself."""
    _compile_ahead(run, p)
    return p.noted(run.sweep(_shapes, _points(p), "shapes"))


def batches(run: Run, p: Parameters) -> pd.DataFrame:
    """The ramp to saturation."""
    return run.sweep(_batches, _points(p), "batches")


def roofline(run: Run, p: Parameters) -> pd.DataFrame:
    """The hash beside bare reads of 4 bytes, of 128 and of its own width, at each footprint."""
    _compile_ahead(run, p)
    return run.sweep(_roofline, _roofline_points(p), "roofline")


def lengths(run: Run, p: Parameters) -> pd.DataFrame:
    """Compile time and rate for programs up to `longest` times the design's length."""
    _compile_ahead(run, p)
    return run.sweep(_length, _length_points(p), "lengths")


def _compile_ahead(run: Run, p: Parameters) -> None:
    """The kernels of all the tables at once, so that the longest program compiles while the others are timed."""
    points = _roofline_points(p) + _length_points(p)
    orders = [(program, p.dataset, {"group": n}) for program in p.subjects() for n in GROUPS]
    compile_ahead(run, p, orders + [(point["program"], point["dataset"], {}) for point in points])


def _roofline_points(p: Parameters) -> list[dict[str, Any]]:
    smaller = range(p.dataset.log2_words - 2, 13, -2)  # largest first: the others are its prefixes
    datasets = [p.dataset, *(replace(p.dataset, log2_words=size) for size in smaller)]
    return [point | {"dataset": dataset} for point in _points(p) for dataset in datasets]


def _length_points(p: Parameters) -> list[dict[str, Any]]:
    times = [n for n in LENGTHS if n < p.longest] + [p.longest]
    return [point | {"program": each} for point in _points(p) for each in _lengthened(point["program"], times)]


def _lengthened(program: Program, times: list[int]) -> list[Program]:
    """Its seed's program at each multiple of its length. Where the generator has one length, it is said over again."""
    design, length = program.design, len(program.instructions)
    most = min(MAX_INSTRUCTIONS, MAX_STEPS // program.iterations) // max(1, length)
    most = min(most, _MOST_OPERATIONS // max(1, sum(op.graph.size for op in program.ops)))
    times = list(dict.fromkeys(max(1, min(n, most)) for n in times))
    if "instruction_count" in design.generator_keywords and design.accept is None:
        return [design.replace(instruction_count=design.instruction_count * n).program(program.seed) for n in times]
    return [replace(program, instructions=tuple(program.instructions) * n) for n in times]


def _points(p: Parameters) -> list[dict[str, Any]]:
    return [{"program": program, "dataset": p.dataset, "seconds": p.seconds} for program in p.subjects()]


def _shapes(device: Device, program: Program, dataset: Dataset, seconds: float) -> list[dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {"default": {}, CONTROL: {}}
    if device.backend == "cpu":
        counts = {min(2**k, core_count()) for k in range(core_count().bit_length() + 1)}
        settings |= {f"threads {n}": {"threads": n} for n in sorted(counts)}
    else:
        settings |= {f"group {n}": {"group": n} for n in GROUPS}
        settings |= {f"exchange {path}": {"exchange": path} for path in device.self_test().exchanges}
    miners: dict[str, Miner] = {"default": device.compile(program, dataset)}
    refused = []
    for name, options in settings.items():
        try:
            miners[name] = device.compile(program, dataset, **options)
            miners[name].hashes(0, miners[name].step)
        except DeviceError as refusal:
            miners.pop(name, None)
            refused.append({"setting": name, "refused": str(refusal)})
    rows, _ = race_compiled(device, miners, budget(device, seconds, 5))
    for row in rows:  # power takes a run of its own, which a shape that runs as the default does is spared
        if row["verified"] and (row is rows[0] or row["effect"] != "flat"):
            row |= measure_power(device, miners[row["setting"]], row["batch"], 1.5 if row is rows[0] else 0.8)
    return rows + refused


def _batches(device: Device, program: Program, dataset: Dataset, seconds: float) -> list[dict[str, Any]]:
    miner = device.compile(program, dataset)
    [pilot], _ = race_compiled(device, {0: miner}, budget(device, seconds))
    top = min(miner.capacity.bit_length() - 1, (4 * pilot["batch"]).bit_length())
    sizes = {2**k: 2**k for k in range(top, 4, -2)}
    return race_compiled(device, dict.fromkeys(sizes, miner), budget(device, seconds), batches=sizes)[0]


def _roofline(device: Device, program: Program, dataset: Dataset, seconds: float) -> dict[str, Any]:
    seconds = budget(device, seconds, 2 if device.is_gpu else 1)
    miner = device.compile(program, dataset)
    limit = ReadLimit.of(device, program, dataset, seconds)
    widths = dict(zip(("word", "row", "page"), dict.fromkeys([1, LANES, *limit.reads])))
    probes = {
        width: limit.probes.get(width) or fastest_probe(device, dataset, width, seconds) for width in widths.values()
    }
    [row], timings = race_compiled(device, {"hash": miner} | probes, seconds)
    for name, width in widths.items():
        reads = timings[width].rates() * PROBE_READS
        row |= Ratio(np.median(reads), reads.min(), reads.max()).columns(f"{name}_reads_s")
    row |= {"page_bytes": 4 * widths["page"]} if "page" in widths else {}
    row |= {"bytes": 4 * dataset.words, "distinct_loads": distinct_loads(program, dataset)}
    return row | limit.columns(timings["hash"], timings) | predicted_rate(listed_card(device), program, dataset)


def _length(device: Device, program: Program, dataset: Dataset, seconds: float) -> dict[str, Any]:
    design = program.design
    levers = {name: getattr(design, name) for name in LEVERS if name in design.generator_keywords}
    return measure(device, program, dataset, seconds) | levers | {"instruction_count": len(program.instructions)}


def share_of_limit(roofline: pd.DataFrame) -> pd.Series:
    """The hash rate over the rate that its reads allow. With no loads, it is 0.

    Runs from earlier releases hold only what it is worked out from.
    """
    if "share_of_limit" in roofline:
        return roofline["share_of_limit"].mask(roofline["distinct_loads"] == 0, 0)
    wide = roofline["wide_share"] if "wide_share" in roofline else roofline["wide_frac"] / 100
    return roofline["hash_reads_s"] * ((1 - wide) / roofline["word_reads_s"] + wide / LANES / roofline["row_reads_s"])


@answered_apart
def answer(shapes: pd.DataFrame, batches: pd.DataFrame, roofline: pd.DataFrame, lengths: pd.DataFrame) -> Answer:
    tables = {"shapes": shapes, "batches": batches, "roofline": roofline, "lengths": lengths}
    named = {name: measured(table.assign(program=program_names(table))) for name, table in tables.items() if len(table)}
    named = {name: rows for name, rows in named.items() if len(rows)}
    if "roofline" in named:
        named["roofline"]["share"] = share_of_limit(named["roofline"])
    return Answer.of("launch_shape", **named, left_out=omissions(*tables.values()))
