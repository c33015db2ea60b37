"""How long a user waits, with every compiler's disk cache empty: for the start, and for whole default notebooks."""

import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ...backends.device import Device
from ...common.install import BUNDLED
from ...design.dataset import Dataset
from ...runs.tables import load_results
from .processes import run_cold
from .rows import Row, row

# A title, a notebook, its parameters, and the most seconds that it should take.
_ON_A_GPU: list[tuple[str, str, list[str], float]] = [
    ("default sweep", "sweep", [], 15),
    ("default census", "census", [], 25),
    ("default shortcut", "shortcut", [], 25),
]
_ON_A_PROCESSOR = [("the README's sweep", "sweep", ["-p", "wide_frac", "25"], 20)]
NAMES = tuple(name for _, name, *_ in _ON_A_GPU)


def start(device: Device, repeats: int, baseline: str) -> list[Row]:
    script = f"import igneum_lab.experiments.sweep, igneum_lab as ig; ig.open_device({device.name!r}).self_test()"
    times = [[run_cold(["-c", script], each)[0] for each in _checkouts(baseline)] for _ in range(max(3, repeats))]
    bare, _ = run_cold(["-c", "import pandas"])
    return _rows("importing and the self-test", times, "a fresh process", f"{bare:.2g} s to import pandas")


def whole(device: Device, dataset: Dataset, repeats: int, baseline: str, paired: Collection[str]) -> list[Row]:
    """The baseline runs the `paired` notebooks too, unless a single pair of runs would give a ratio with no spread."""
    rows, shared = [], ["-r", "device", device.name, "-p", "dataset_log2", str(dataset.log2_words)]
    for title, name, flags, most in _ON_A_GPU if device.is_gpu else _ON_A_PROCESSOR:
        checkouts = _checkouts(baseline if name in paired and repeats > 1 else "")
        runs = np.array([[_run(name, flags + shared, each) for each in checkouts] for _ in range(repeats)])
        times, peaks, timed = runs.transpose(2, 0, 1)
        limit = f"{np.median(timed[:, 0]):.2g} s of timed launches"
        rows += _rows(title, times.tolist(), "papermill from start to exit", limit, most)
        if name == "sweep":
            detail, most_gib = "peak resident size, with the kernel", 2.5 if device.backend == "cpu" else 0
            rows.append(row(f"{title}, memory", list(peaks[:, 0] / 2**30), "GiB", detail, most=most_gib))
    return rows


def _checkouts(baseline: str) -> list[str]:
    return ["", baseline] if baseline else [""]


def _run(name: str, parameters: list[str], checkout: str) -> tuple[float, int, float]:
    """Seconds, peak memory, and the seconds of the miners' timed launches."""
    notebook = Path(checkout or BUNDLED, "notebooks", f"{name}.ipynb")
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", "papermill", str(notebook), "out.ipynb", *parameters, "-r", "results_dir", folder]
        took, peak = run_cold(arguments, checkout, folder)
        rows = load_results(folder, name).dropna(subset="mhash_s")
    return took, peak, (rows["samples"].map(len) * rows["batch"] / (1e6 * rows["mhash_s"])).sum()


def _rows(title: str, times: list[list[float]], detail: str, limit: str, most: float = 0) -> list[Row]:
    ours, *theirs = np.array(times).T
    rows = [row(f"{title}, cold", list(ours), "s", detail, limit, most=most)]
    for other in theirs:
        detail = f"{np.median(ours):.3g} s against {np.median(other):.3g}"
        rows.append(row(f"{title}, beside the baseline", (other, ours), "× as fast", detail, least=0.97))
    return rows
