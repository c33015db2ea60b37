"""What several test modules share."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

import igneum_lab as ig
from igneum_lab.backends.gpu.opencl import OLD_POCL
from igneum_lab.checks import faults
from igneum_lab.design.program import FIELD_RANGES, REGISTER_FIELDS

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
RUNS = ROOT / "data" / "runs"
PLATFORMS = ROOT / ".platforms"  # where `make test-platforms` installs its tools
SMALL = ig.Dataset(log2_words=14, cache_log2_words=12)
CLOSED = ig.Dataset(log2_words=14, closed_form=True)
EVERY_OP = faults.PROGRAM
NASTY = '=a"b\\c\n*/ ??/ {{x}} $x^$ ../火 <b>'


def instructions_of(design):
    ranges = FIELD_RANGES | dict.fromkeys(REGISTER_FIELDS, (0, design.registers - 1))
    fields = {name: st.integers(*limits) for name, limits in ranges.items()}
    return st.builds(ig.Instruction, st.sampled_from(list(design.machine.ops)), **fields)


instructions = instructions_of(ig.IGNEUM)
programs = st.builds(ig.Program, st.lists(instructions, max_size=24), st.text(max_size=4), st.integers(1, 3))
words = st.integers(0, 2**32 - 1)


@cache
def available(backend):
    rows = ig.devices().query("backend == @backend")
    assert rows["available"].any() or all(OLD_POCL in note for note in rows.query("model != ''")["note"]), rows["note"]
    return bool(rows["available"].any())


def published(experiment, table=None, run="h200"):
    return ig.load_results(RUNS / f"{experiment}.{run}.jsonl", experiment, table)


def tiered(cases, usual, mark=pytest.mark.thorough):
    """Parameters of which only the `usual` ones go without the mark."""
    return [pytest.param(case, marks=() if case in usual else mark) for case in cases]


def need(present, what):
    """Skip where something is absent. CI installs everything, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("IGNEUM_REQUIRE_RUNTIMES") else pytest.skip)(f"needs {what}")


def need_program(name):
    need(shutil.which(name), name)


def expected(program, dataset, base, count):
    bases = [(base + offset) % 2**32 for offset in range(0, count, 32)]
    return ig.Reference(dataset).hash_warps(program, bases).ravel()


def assert_hashes(device, program, dataset, base=0, count=64, **options):
    got = device.hash_range(program, dataset, base, count, **options)
    np.testing.assert_array_equal(got, expected(program, dataset, base, count), strict=True)


def run(*command, check=True, **settings):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=900, check=False, **settings)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def python(*arguments, **settings):
    return run(sys.executable, *arguments, **settings)
