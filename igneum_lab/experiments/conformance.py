"""Is this device right? And would the checks notice if it were not?"""

from functools import lru_cache, partial
from typing import Annotated, Any

import pandas as pd

from ..backends.device import Device
from ..checks import faults, suite
from ..checks.fuzz import MAX_CASES
from ..checks.sandbox import Sandbox, name_to_check
from ..common import limits
from ..common.threads import meanwhile
from ..design.dataset import Dataset
from ..design.design import Design
from ..design.program import Program
from ..runs.parameters import Flag, SharedParameters, Text, whole
from ..runs.runner import Run
from ..runs.tables import SAME_RUN, unpooled
from .answers import Answer, measured

CHECKS = ("dataset", "fuzz", "edge", "stats", "determinism", "memcheck", "sanitizer")
_CHILD_BYTES = 2**30  # that a check's process takes on the card and on the host, besides datasets and caches
FAULT_COLUMNS = ("fault", "self-test", *CHECKS, "planted_at", "bisect_names")


class Parameters(SharedParameters):
    experiment = "conformance"
    fuzz: Annotated[int, whole(1, MAX_CASES)]
    fuzz_seed: Text
    nonces_log2: Annotated[int, whole(8, 24)]
    plant_faults: Flag

    def start(self) -> Run:
        """Here "auto" keeps a card that fails its self-test, so that the checks cannot pass on another device."""
        if not self.scheduler:
            vars(self)["device"] = name_to_check(self.device)
        return super().start()


def checks(run: Run, p: Parameters) -> pd.DataFrame:
    """A row for each case of each check.

    Each check has a process of its own, and mostly leaves a GPU idle. So they run at once, where there is room. A
    user's generator is called from one thread only.
    """
    subject = {"program": p.design.program(p.seed), "dataset": p.dataset}
    settings = p.model_dump(include={"fuzz", "fuzz_seed", "nonces_log2"})
    together = not p.scheduler and p.design.portable and run.ask(_holds_every_check, dataset=p.dataset)
    groups = [CHECKS] if together else [(check,) for check in CHECKS]
    points = [{"names": names, **subject, "settings": settings} for names in groups]
    return run.sweep(_side_by_side, points, "checks").drop(columns="names")


def _holds_every_check(device: Device, dataset: Dataset) -> bool:
    on_the_host = len(CHECKS) * (_CHILD_BYTES + 4 * dataset.cache_words)
    on_the_card = on_the_host + len(CHECKS) * 4 * dataset.words
    return device.is_gpu and 2 * on_the_card < device.free_memory() and 2 * on_the_host < limits.free_memory()


def _side_by_side(device: Device, names: tuple[str, ...], **subject: Any) -> list[dict[str, Any]]:
    """The fuzz may be very long, so it stays on this thread, where Ctrl-C reaches it."""
    checks = {name: partial(_check, device, name, **subject) for name in names}
    results = [check if name == "fuzz" or len(names) == 1 else meanwhile(check) for name, check in checks.items()]
    return [row for result in results for row in result()]


def _check(
    device: Device, check: str, program: Program, dataset: Dataset, settings: dict[str, Any]
) -> list[dict[str, Any]]:
    nonces = 2 ** settings["nonces_log2"]

    def edge_on_each_path() -> pd.DataFrame:
        tables = []
        for path in suite.exchange_paths(device):
            with Sandbox(device.name, exchange=path) as sandbox:
                rows = suite.check_edge(sandbox, dataset)
            tables.append(rows.assign(case=rows["case"] + f", {path} exchange") if path else rows)
        return pd.concat(tables)

    table = {
        "dataset": lambda: suite.check_dataset(device, dataset),
        "fuzz": lambda: suite.check_fuzz(device, dataset, settings["fuzz"], fuzz_seed=settings["fuzz_seed"]),
        "edge": edge_on_each_path,
        "stats": lambda: suite.check_stats(device, dataset, program.seed, nonces=nonces),
        "determinism": lambda: suite.check_determinism(device, dataset, program, nonces=nonces),
        "memcheck": lambda: suite.check_memory(device, dataset, program, nonces=nonces),
        "sanitizer": lambda: pd.DataFrame(faults.sanitize(device.name, design=dataset.design)),
    }[check]()
    return table.assign(verified=table["blame"] != "device").to_dict("records")


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """How many cases of each check passed, blamed the device, blamed the program, or were not run."""
    table = unpooled(table, SAME_RUN, "checks")
    outcome = (
        table["blame"].fillna("").replace({"": "passed", "device": "device is wrong", "program": "program is weak"})
    )
    counts = pd.crosstab(table["check"], outcome.where(table["passed"].notna(), "not run"))
    outcomes = ["passed", "device is wrong", "program is weak", "not run"]
    return counts.reindex(index=table["check"].unique(), columns=outcomes, fill_value=0).rename_axis(columns=None)


def planted_faults(run: Run, p: Parameters) -> pd.DataFrame:
    """Which checks catch each fault. It is empty on cpu, which has no kernel text to plant one in."""
    known = faults.faults_of(p.design) if p.plant_faults else {}
    points = [{"fault": name, "design": p.design} for name in known if run.machine["backend"] in known[name].backends]
    try:
        return run.sweep(_plant, points, "faults")
    finally:
        _sandbox.cache_clear()


@lru_cache(maxsize=1)
def _sandbox(device: str) -> Sandbox:
    """One child serves all the faults, so that kernels which a fault leaves alone are compiled once."""
    return Sandbox(device)


def _plant(device: Device, fault: str, design: Design) -> dict[str, Any]:
    row = faults.plant(_sandbox(device.name), fault, design=design)
    needs_absent_tool = not row["caught"] and "barrier" in fault and row["sanitizer"] is None
    verified = needs_absent_tool or (row["caught"] and row.get("planted_at") == row.get("bisect_names"))
    return row | {
        "verified": verified,
        "detail": "" if verified else f"the planted fault {fault!r} was not caught and named",
    }


def answer(table: pd.DataFrame, planted: pd.DataFrame) -> Answer:
    if table.empty:
        return Answer([])
    table = unpooled(table, SAME_RUN, "checks")
    planted = unpooled(planted, SAME_RUN, "faults")
    in_ops = measured(planted, "planted_at")
    named = (in_ops["planted_at"] == in_ops["bisect_names"]).sum() if len(in_ops) else 0
    return Answer.of("conformance", table=table, planted=planted, named=named)
