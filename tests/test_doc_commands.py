"""The manual's commands run to their end, a page at a time and in order. Flags added at the end make them small."""

import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import papermill.cli
import pytest
from distributed import LocalCluster
from manual import PAGES, command_lines
from support import ROOT, available, need, need_program, run, tiered

from igneum_lab.commands import bench_command, lab_command

pytestmark = pytest.mark.slow

IN_CI = [page for page in PAGES if page.name in ("README.md", "results.md")]
SMALL_NOTEBOOKS = {
    "audit": "criteria seed_width,locality,weak_days programs 20 days 2",
    "benchmarks": "seconds 0.1 whole_sweep false closed_form true",
    "census": "programs 100 nonces 256 timed_programs 0 rule_programs 20 closed_form true",
    "chips": "",
    "conformance": "fuzz 1 nonces_log2 12 closed_form true",
    "launch_shape": "longest 2 seconds 0.01 closed_form true",
    "miners": "programs 1",
    "rivals": "seconds 0.01",
    "search": "trials 2 finalists 0",
    "shortcut": "programs 1 load_weight 25 wide_frac 50 cache_log2 12 item_rounds 8 seconds 0.01",
    "statistics": "sample_log2 16 nonces_log2 16 controls 1 programs 1 closed_form true",
    "sweep": "programs 1 seconds 0.01 closed_form true",
}
SMALL_COMMANDS = {
    "report": "--dataset-log2 14 --programs 20 --epochs 2 --days 2 --device cpu",
    "bisect": "--dataset-log2 14 --cache-log2 12 --instruction-count 8 --iterations 1",
    "stream": "--dataset-log2 14 --closed-form --count 64 --device cpu",
}
SMALLER_BENCH_FLAGS = {"--soak": "1s", "--fuzz": "1", "--batch-log2": "10"}
DESIGNS = "import igneum_lab as ig\nmine = ig.load_design('igneum-tempered').replace(name='mine', cache_log2_words=12)"


def run_notebook(arguments):
    words = f"dataset_log2 14 {SMALL_NOTEBOOKS[Path(arguments[0]).stem]}".split()
    words += [] if "device" in arguments else ["device", "cpu"]
    with ExitStack() as stack:
        if any(word.startswith("tcp://") for word in arguments):  # a scheduler of the test's own, on a free port
            cluster = LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            words += ["scheduler", stack.enter_context(cluster).scheduler_address]
        pairs = [part for pair in zip(words[::2], words[1::2]) for part in ("-p", *pair)]
        papermill.cli.papermill.main([*arguments, *pairs], standalone_mode=False)


def run_bench(arguments):
    smaller = [part for flag, value in SMALLER_BENCH_FLAGS.items() if flag in arguments for part in (flag, value)]
    device = "opencl" if {"opencl", "--dump"} & set(arguments) else "cpu"
    assert bench_command.main([*arguments, *smaller, "--dataset-log2", "14", "--device", device]) == 0


def run_lab(arguments):
    command = arguments[0]
    if command == "check-implementation":
        need_program("make")
        run("make", "-C", "kit", "check")
        arguments = [command, "--count", "4", *arguments[1:]]
    arguments = [*arguments, *SMALL_COMMANDS.get(command, "").split()]
    arguments += ["--criteria", "binding,locality"] * (command == "report")
    assert lab_command.main(arguments) in ((0, 1) if command == "report" else (0,))  # a design may fail its audit


def run_line(line):
    program, *arguments = shlex.split(line, comments=True)
    {"papermill": run_notebook, "igneum-bench": run_bench, "igneum-lab": run_lab}[program](arguments)


@pytest.fixture
def _workspace(tmp_path, monkeypatch, capfdbinary):
    """The folders of a checkout, and the files that the manual asks its reader to write."""
    need(available("opencl"), "an OpenCL device")
    monkeypatch.chdir(tmp_path)
    for source, target in (("notebooks", "notebooks"), ("notebooks", "."), ("data", "data")):
        shutil.copytree(ROOT / source, target, dirs_exist_ok=True)
    Path("designs.py").write_text(DESIGNS)


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize("page", tiered([*filter(command_lines, PAGES)], IN_CI), ids=lambda page: page.name)
def test_the_commands_run(page):
    for line in command_lines(page):
        run_line(line)


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("igneum-lab report absent.py:mine", AssertionError),
        ("igneum-lab check-pack absent", AssertionError),
        ("papermill sweep.ipynb out.ipynb -p design absent.py:mine", papermill.PapermillExecutionError),
    ],
)
def test_a_command_that_parses_can_still_fail(line, error):
    with pytest.raises(error):
        run_line(line)
