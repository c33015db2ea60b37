"""The conformance checks pass on sound devices, and catch every planted fault."""

from dataclasses import replace

import pandas as pd
import pytest
from in_child import evaluate
from support import CLOSED, SMALL, need_program, python

import igneum_lab as ig
from igneum_lab.checks import edge, faults, fuzz, suite
from igneum_lab.checks.cases import Case, MismatchError
from igneum_lab.checks.faults import FAULTS, Fault, sanitize
from igneum_lab.checks.sandbox import Sandbox
from igneum_lab.designs.igneum import OPS, seed_words


@pytest.mark.parametrize("backend", ["cpu", pytest.param("opencl", marks=pytest.mark.slow), "cuda"], indirect=True)
def test_a_sound_device_passes_everything(sandbox):
    table = pd.concat(
        [
            ig.check_dataset(sandbox, SMALL),
            ig.check_fuzz(sandbox, SMALL, 2, lever_count=2),
            ig.check_edge(sandbox, SMALL),
            ig.check_stats(sandbox, SMALL, nonces=2**16),
            ig.check_determinism(sandbox, SMALL, nonces=2**12),
            ig.check_memory(sandbox, SMALL, nonces=2**12),
        ]
    )
    assert table.query("not passed")["detail"].tolist() == []
    assert table["check"].value_counts().to_dict() == {
        "edge": 22,
        "fuzz": 4,
        "memcheck": 5,
        "determinism": 4,
        "dataset": 3,
        "stats": 3,
    }


def test_the_fuzz_stream_is_the_prototypes():
    def draws(state):
        while True:
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    w = seed_words(b"fuzz/m")
    stream = draws(w[0] | w[1] << 32)
    for index, (program, log2_words, bases) in enumerate(fuzz.prototype_stream("m", 5)):
        assert program.seed == f"m/{index}/{next(stream):016x}"
        assert log2_words == (24, 26, 28)[next(stream) % 3]
        assert bases == [next(stream) % 2**32 for _ in range(4)]


def test_a_weak_program_is_not_blamed_on_the_device(sandbox_of):
    row = ig.check_stats(sandbox_of("cpu"), replace(CLOSED, log2_words=20), "census/1282", nonces=2**16).iloc[0]
    assert (row["passed"], row["blame"]) == (False, "program")
    assert "bit 58" in row["detail"]


def test_an_edge_case_must_really_reach_its_operands():
    case = edge.edge_programs(SMALL)["0 − 1"]
    with pytest.raises(MismatchError, match="the case is broken"):
        edge._check(
            ig.open_device("cpu"), replace(case, program=case.program.edit(case.operands[0][0] - 1, op="mul")), SMALL
        )


def test_a_crash_or_hang_is_a_failed_row_and_the_next_case_runs():
    def outcomes(*codes):
        return suite.table(sandbox, [Case("x", code, evaluate, (code,)) for code in codes])[["passed", "detail"]]

    with Sandbox("cpu") as sandbox:
        after_a_crash = outcomes("os._exit(3)", "device.backend")
        sandbox.deadline = 1
        hung = outcomes("time.sleep(600)")
        sandbox.deadline = 300  # a new child has its imports to make
        after_the_hang = outcomes("device.backend")
    assert after_a_crash.values.tolist() == [[False, "cpu crashed: it exited with status 3."], [True, "cpu"]]
    assert hung.values.tolist() == [[False, "cpu hung: no answer in 1 s."]]
    assert after_the_hang.values.tolist() == [[True, "cpu"]]


def test_a_kernel_that_never_returns(opencl, sandbox_of):
    if opencl.is_gpu:
        pytest.skip("this would hold a real GPU until its driver gave up")
    sandbox = sandbox_of("opencl")
    sandbox.patch = Fault(r"out\[THREAD\] = fold", r"while (((volatile GLOBAL u64*)out)[0] != 1) {} \g<0>")
    sandbox.deadline = 3
    assert "hung" in ig.check_fuzz(sandbox, CLOSED, 1, lever_count=0)["detail"][0]


def test_checks_run_from_a_script_with_no_main_guard(tmp_path):
    (tmp_path / "s.py").write_text(
        "import igneum_lab as ig\nprint(ig.check_dataset('cpu', ig.Dataset('d', 8, True))['passed'].all())"
    )
    assert python("s.py", cwd=tmp_path).stdout == "True\n"


def test_ops_that_a_program_lacks_are_added_for_planting():
    program = ig.generate("faults/0", weights={"load": 25, "add": 75})
    completed = faults.with_every_op(program)
    assert completed.instructions[:64] == program.instructions
    assert set(completed.op_mix) == set(OPS)


@pytest.mark.parametrize(
    ("name", "catchers"),
    [
        ("wrong mad", {"self-test", "fuzz", "edge", "stats", "determinism", "memcheck"}),
        pytest.param(
            "unwritten lane", {"self-test", "fuzz", "edge", "stats", "determinism", "memcheck"}, marks=pytest.mark.slow
        ),
        ("wrong shuffle width", {"self-test", "edge"}),
        ("missing mask", {"fuzz", "memcheck"}),
        ("flipped dataset word", {"dataset"}),
    ],
)
def test_which_checks_catch_a_fault(gpu_backend, sandbox, name, catchers):
    row = faults.plant(sandbox, name, sanitizers=False, only=catchers)
    assert row["caught"]
    assert {check for check in catchers if not row[check]} == set()


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        (None, "no findings"),
        ("missing mask", "Invalid read"),
        pytest.param("missing barrier", "data race", marks=pytest.mark.slow),
        pytest.param("missing barrier in the tally", "data race", marks=pytest.mark.slow),
    ],
)
def test_oclgrind(name, finding):
    need_program("oclgrind")
    [row] = sanitize("cpu", FAULTS.get(name, str))
    assert (row["passed"], finding in row["detail"]) == (name is None, True), row["detail"]


def test_a_mismatch_says_everything_and_points_to_the_bisect(opencl, sandbox_of):
    sandbox = sandbox_of("opencl")
    sandbox.patch = FAULTS["unwritten lane"]
    detail = ig.check_fuzz(sandbox, SMALL, 1, lever_count=0)["detail"][0]
    for part in (
        "igneum-fuzz-2026-10-03/0/",
        "2^14 words",
        "lanes [17]",
        "0xaaaaaaaaaaaaaaaa",
        "igneum-lab bisect --device=opencl",
        "  63  ",
    ):
        assert part in detail
