"""Does the output look random where mining cares?"""

import time
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from ..backends.device import Device
from ..checks.cases import MismatchError, expect_warps
from ..checks.randomness import checked_sample
from ..common.threads import each, meanwhile
from ..design.dataset import Dataset
from ..design.primitives import LANES
from ..design.program import Program
from ..runs.parameters import Flag
from ..runs.readers import whole
from ..runs.runner import Run
from . import battery
from .answers import Answer
from .levers import LeverParameters, program_names
from .measuring import budget, race_compiled
from .pooling import answered_apart

CONTROL_NONCES, CONTROLS_AT_ONCE = 2**17, 16
HASH, REGISTERS = "hash", "registers"  # what a test looks at
STREAM_SECONDS = 10  # for each program on a processor, and for all of them on a GPU


class Parameters(LeverParameters):
    experiment = "statistics"
    sample_log2: Annotated[int, whole(16, 24)]
    nonces_log2: Annotated[int, whole(0, 32)]
    controls: Annotated[int, whole(1, 1000)]
    state: Flag


def tests(run: Run, p: Parameters) -> pd.DataFrame:
    """A row for each test of each program: of a sample on the host, and of a long stream on the device.

    With `state`, the sample's tests also run on each pair of registers, as they stand before the finish. In a design
    with a proof, those are the proof's words.
    """
    subjects = p.subjects()
    shared = {"dataset": p.dataset, **p.model_dump(include={"sample_log2", "nonces_log2", "seconds", "state"})}
    points = [{"program": program, "programs": len(subjects), **shared} for program in subjects]
    table = p.noted(run.sweep(_tests, points, "tests"))
    return battery.judged(table.assign(program=program_names(table)), ["program", "digest", "looks_at"])


def controls(run: Run, p: Parameters) -> pd.DataFrame:
    """The sample tests on a good generator under many keys, and on broken ones."""
    runs = [("good", f"control/{n}") for n in range(p.controls)]
    runs += [(defect, f"control/{n}") for defect in battery.DEFECTS for n in range(-(-p.controls // 8))]
    points = [{"runs": runs[first : first + CONTROLS_AT_ONCE]} for first in range(0, len(runs), CONTROLS_AT_ONCE)]
    return battery.judged(run.sweep(_controls, points, "controls").drop(columns="runs"), ["control", "key"])


def _tests(
    device: Device, program: Program, dataset: Dataset, sample_log2: int, state: bool, **stream: Any
) -> list[dict[str, Any]]:
    try:
        of_the_sample = partial(
            battery.battery, *checked_sample(device, program, dataset, 2**sample_log2), str(program.seed)
        )
        sampled = meanwhile(of_the_sample) if device.is_gpu else of_the_sample
        with device.lock:  # the sample's avalanche needs the device's output too
            streamed = _stream_tests(device, program, dataset, **stream)
        rows = sampled() + streamed
        before_finish = program.machine.proof_words or program.machine.registers
        for first in range(0, before_finish - 1, 2) if state else ():
            rows += _register_tests(device, program, dataset, 2**sample_log2, first)
    except MismatchError as mismatch:
        rows = [{"test": "agrees with the CPU", "p": np.nan, "worst": "", "verified": False, "detail": str(mismatch)}]
    return [{"looks_at": HASH, "verified": True} | row for row in rows]


def _register_tests(
    device: Device, program: Program, dataset: Dataset, nonces: int, first: int
) -> list[dict[str, Any]]:
    """The same instructions, under a finish that gives two registers as they are."""
    bare = replace(program, design=program.design.replace(finish=lambda r, *_: [r[first + 1], r[first]]))
    sample = checked_sample(device, bare, dataset, nonces)
    rows = battery.battery(*sample, str(program.seed), lambda k: f"r{first + k // 32} bit {k % 32}")
    labels = {"looks_at": REGISTERS, "first_register": first}
    return [row | labels | {"test": f"{row['test']} of r{first} and r{first + 1}"} for row in rows]


def _stream_tests(
    device: Device, program: Program, dataset: Dataset, nonces_log2: int, seconds: float, programs: int
) -> list[dict[str, Any]]:
    miner = device.compile(program, dataset)
    if not nonces_log2:
        [pilot], _ = race_compiled(device, {0: miner}, budget(device, seconds))
        allowed = max(2, STREAM_SECONDS / programs) if device.is_gpu else STREAM_SECONDS
        nonces_log2 = int(np.log2(np.nan_to_num(pilot["mhash_s"], nan=1) * 1e6 * allowed))
    nonces_log2 = min(max(nonces_log2, 12), 32)
    nonces, totals, took, warps = 2**nonces_log2, np.zeros(129, np.int64), -time.perf_counter(), {}
    for offset, size, _ in miner.launches(0, nonces):
        totals += miner.output.tally(size)
        warps[offset + size - LANES] = miner.output.read(size - LANES, LANES)
    took += time.perf_counter()
    expect_warps(device, miner, [*warps], np.stack([*warps.values()]))

    difficulties = np.arange(1, nonces_log2 - 1)
    hits = totals[64:][::-1].cumsum()[::-1][difficulties]
    # The search returns the hits themselves, about 256 of them, and the CPU rechecks each.
    searched = min(nonces, 2**28 if device.is_gpu else 2**22)
    found = device.search(program, dataset, 2**72 // searched, 0, searched)
    return [
        battery.coin_test("bit frequency, streamed", totals[:64], nonces, lambda k: f"bit {k}")
        | {"values": totals[:64]},
        battery.count_test("hits at each difficulty", hits, nonces, 0.5**difficulties, lambda k: f"{k + 1} zero bits")
        | {"values": hits, "stream_seconds": took},
        battery.count_test(
            "searched hits", np.array([found.found]), searched, np.array([256 / searched]), lambda k: "rechecked hits"
        )
        | {"overflow": found.overflow},
    ]


def _controls(device: Device, runs: list[tuple[str, str]]) -> list[dict[str, Any]]:
    found = each(lambda run: _control(device, *run), runs)
    return [{"control": control, "key": key} | row for (control, key), rows in zip(runs, found) for row in rows]


def _control(device: Device, control: str, key: str) -> list[dict[str, Any]]:
    source = battery.good_source(key) if control == "good" else battery.broken_source(key, control)
    rows = battery.battery(source(np.arange(0, CONTROL_NONCES, LANES, dtype=np.uint32)).ravel(), source, key)
    return [{"test": row["test"], "p": row["p"]} for row in rows]


@answered_apart
def answer(tests: pd.DataFrame, controls: pd.DataFrame) -> Answer:
    verdicts = {}
    if len(tests):
        named = tests.assign(program=program_names(tests), looks_at=tests.get("looks_at", HASH))
        named = battery.judged(named, ["program", "digest", "looks_at"])
        verdicts = {registers: _verdicts(rows) for registers, rows in named.groupby(named["looks_at"] == REGISTERS)}
    controls = battery.judged(controls, ["control", "key"]) if len(controls) else controls
    return Answer.of("statistics", tests=tests, verdicts=verdicts, controls=controls, level=battery.ALPHA)


def _verdicts(tests: pd.DataFrame) -> dict[str, list[Any]]:
    """The programs by their verdict. Each that fails comes with the tests that reject it, the surest first."""
    found: dict[str, list[Any]] = {"passing": [], "failing": [], "wrong": []}
    for (name, _), rows in tests.groupby(["program", "digest"], sort=False, dropna=False):
        if not rows["verified"].all():
            found["wrong"].append(name)
        elif rows["passed"].all():
            found["passing"].append(name)
        else:
            failed = rows[~rows["passed"]].sort_values("p", kind="stable")
            found["failing"].append((name, failed["test"] + " (" + failed["worst"] + ")"))
    return found
