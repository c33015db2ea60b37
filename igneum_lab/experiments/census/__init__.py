"""A census of many programs: how they spread, the worst of them, their hash rates, and rules that reject them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, model_validator

from ...backends import census_row
from ...backends.device import Device
from ...backends.protocol import PROBE_READS, QUIET_SECONDS, Work
from ...common.status import progress, say
from ...common.threads import each, meanwhile
from ...design.dataset import Dataset
from ...design.design import Design
from ...design.identity import name_of
from ...design.primitives import LANES
from ...design.program import Program, ProgramBatch
from ...runs.parameters import DesignPercent, Flag, Seconds, SharedParameters
from ...runs.readers import counts_by_name, whole
from ...runs.runner import Run
from ...runs.tables import unpooled
from ...runs.values import plain
from .. import variants
from ..answers import Answer, measured
from ..levers import LEVERS
from ..measuring import budget, compile_ahead, listed_card, predicted_rate, race_compiled
from . import figures as census_figures
from .rates import ALIKE, best_of, with_predictions
from .totals import Summary, weaknesses

MAX_PROGRAMS = 10**9
Rule = Callable[[Program], bool]


class Parameters(SharedParameters):
    experiment = "census"
    programs: Annotated[int, whole(1, MAX_PROGRAMS)]
    nonces: Annotated[int, whole(LANES, census_row.MAX_NONCES)]
    state: Flag
    load_weight: DesignPercent
    wide_frac: DesignPercent
    weights: Annotated[dict[str, int], BeforeValidator(counts_by_name)]
    timed_programs: Annotated[int, whole(0, 10_000)]
    rule_programs: Annotated[int, whole(0, 10**7)]
    seconds: Seconds

    _ignored: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.nonces % LANES:
            raise ValueError(f"nonces must be a multiple of {LANES}, not {self.nonces}")
        given = {name: (getattr(self, name),) for name in LEVERS if getattr(self, name) is not None}
        self._ignored = tuple(variants.ignored(self.design, given))
        self._ignored += ("weights",) * (bool(self.weights) and "weights" not in self.design.generator_keywords)
        self._override(load_weight=self.load_weight, wide_frac=self.wide_frac, weights=self.weights or None)
        vars(self)["weights"] = dict(self.design.weights or {})
        return self

    def start(self) -> Run:
        for lever in self._ignored:
            say(f"{lever} changes no program, because the generator of {self.design.name!r} ignores it.")
        return super().start()

    def parts(self, prefix: str, programs: int) -> list[dict[str, Any]]:
        return parts(self, self.design, prefix, programs, nonces=self.nonces, state=self.state)


def parts(p: SharedParameters, design: Design, prefix: str, programs: int, **settings: Any) -> list[dict[str, Any]]:
    """Points for `_part` that cover the seeds `<prefix>/0` onwards."""
    length = design.programs([prefix]).code.shape[1]
    size = max(1, int(np.clip(programs // 8, 512, census_figures.PIECE)) * 64 // max(64, length))
    shared = {"prefix": prefix, "design": design, "dataset": design.dataset(p.day), **settings}
    ranges = [range(first, min(first + size, programs)) for first in range(0, programs, size)]
    if p.scheduler and not design.portable:
        return [{"numbers": part, **shared, "batch": _DrawnWhenSent(design, prefix, part)} for part in ranges]
    return [{"numbers": part, **shared} for part in ranges]


class _DrawnWhenSent:
    """A user's generator stays in this process. This arrives at a Dask worker as its programs, drawn as it left."""

    def __init__(self, design: Design, prefix: str, numbers: range) -> None:
        self._design, self._prefix, self._numbers = design, prefix, numbers

    def __reduce__(self) -> tuple[Any, ...]:
        batch = self._design.programs(_seeds(self._prefix, self._numbers))
        return ProgramBatch, (batch.seed_words, batch.code, batch.iterations, batch.design)

    def __repr__(self) -> str:
        return "drawn by the notebook"


def _seeds(prefix: str, numbers: range) -> list[str]:
    return [f"{prefix}/{n}" for n in numbers]


def summary(run: Run, p: Parameters) -> Summary:
    """Take the census of `<seed>/0` onwards. Every row is stored; only the summary stays in memory."""
    found = Summary.of(run.stream(_part, p.parts(plain(p.seed), p.programs), "programs"))
    found.worst = found.worst.drop(columns=["table", "run_name", "run_id", "started", *run.machine], errors="ignore")
    row = found.to_row() | {"design": p.design.name, "design_digest": p.design.digest}
    return Summary.from_row(run.record("summary", row).iloc[0])


def small(run: Run, p: SharedParameters, design: Design, programs: int, table: str) -> pd.DataFrame:
    """The whole table of a small census of any design, with the state of its registers."""
    return run.sweep(_part, parts(p, design, plain(p.seed), programs, nonces=census_figures.NONCES, state=True), table)


def _part(
    device: Device,
    prefix: str,
    numbers: range,
    design: Design,
    dataset: Dataset,
    nonces: int,
    state: bool,
    batch: ProgramBatch | None = None,
) -> pd.DataFrame:
    seeds = _seeds(prefix, numbers)
    return census_figures.census_of(device, seeds, batch or census_figures.drawn(design, seeds), dataset, nonces, state)


def predicted_rates(run: Run, p: Parameters) -> pd.DataFrame:
    """Measured and predicted rates of `timed_programs` seeds, and of a quarter as many others that a fit may need."""
    # Fitted and tested programs are mixed, so that drift favours neither.
    roles = [role for n in range(p.timed_programs) for role in (["fit", "test"] if n % 4 == 0 else ["test"])]
    programs, dataset = [p.design.program(f"{plain(p.seed)}/timed/{n}") for n in range(len(roles))], p.dataset
    points = [
        {"role": role, "program": one, "dataset": dataset, "seconds": p.seconds} for role, one in zip(roles, programs)
    ]
    card = run.ask(listed_card)
    profiles = each(census_figures.profile, programs if card else ())
    compiled = meanwhile(partial(compile_ahead, run, p, [(program, dataset, {}) for program in programs]))
    with progress("predicting", 0, len(points), "program", delay=QUIET_SECONDS) as advance:
        for point, program, figures in zip(points, programs, profiles):
            point |= predicted_rate(card, program, dataset, figures["hot_share"])
            advance()
    compiled()
    table = run.sweep(_timed, points, "rates")
    return with_predictions(table) if len(table) else table


def _timed(
    device: Device, role: str, program: Program, dataset: Dataset, seconds: float, **predicted: float
) -> dict[str, Any]:
    work: dict[str, Work] = {"hash": device.compile(program, dataset)}
    if not device.is_gpu:  # a card is steady
        work["reads"] = device.probes(dataset, 1)[-1]
    [row], timings = race_compiled(device, work, budget(device, seconds, 0.5 if device.is_gpu else 0.15))
    figures = census_figures.profile(program)
    drift = {"reads_s": timings["reads"].rate * PROBE_READS} if "reads" in timings else {}
    return figures | row | drift | predicted


def trial(run: Run, p: Parameters, rule: Rule) -> pd.DataFrame:
    """The census of fresh seeds, with whether the rule accepts each and how long it took to say."""
    if not callable(rule):
        raise TypeError(f"a rule is a function from a program to True or False, not {rule!r}")
    points = [part | {"rule": rule} for part in p.parts(f"{plain(p.seed)}/fresh", p.rule_programs)]
    return run.sweep(_trial, points, f"rule {name_of(rule)}")


def _trial(device: Device, rule: Rule, batch: ProgramBatch | None = None, **part: Any) -> pd.DataFrame:
    batch = batch or census_figures.drawn(part["design"], _seeds(part["prefix"], part["numbers"]))
    table, accepted, seconds = _part(device, batch=batch, **part), [], []
    for index, seed in enumerate(table["seed"]):
        program, start = batch.program(index, seed), time.perf_counter()
        verdict = rule(program)
        seconds.append(time.perf_counter() - start)
        if not isinstance(verdict, bool | np.bool_):
            raise TypeError(f"a rule must return True or False; {name_of(rule)} returned {verdict!r} for {seed!r}")
        accepted.append(bool(verdict))
    return table.assign(accepted=accepted, check_ms=1e3 * np.array(seconds))


def rule_effect(trial: pd.DataFrame) -> pd.DataFrame:
    """The spread and weaknesses of all the fresh programs, beside those of the accepted ones."""
    if trial.empty:
        return trial

    def describe(rows: pd.DataFrame) -> dict[str, float]:
        spread = {
            f"needed loads, {name}": rows["needed_loads"].quantile(q)
            for name, q in (("least", 0), ("median", 0.5), ("most", 1))
        }
        worst = {f"worst {name}": rows[name].max() for name in ("saturated_share", "hot_share", "recheck_z")}
        return {
            "programs": len(rows),
            **spread,
            **weaknesses(rows),
            **worst,
        }

    return pd.DataFrame({"all": describe(trial), "accepted": describe(trial[trial["accepted"]])})


def answer(summary: Summary, rates: pd.DataFrame, trial: pd.DataFrame) -> Answer:
    rates, trial = unpooled(rates, ALIKE), unpooled(trial, ALIKE)
    timed = measured(rates)
    values: dict[str, Any] = {"rates": rates, "timed": timed, "trial": trial}
    if len(timed):
        values["timed"] = timed = timed if "model" in timed else with_predictions(timed)
        values |= {"best": best_of(timed).iloc[-1], "errors": timed.query("role == 'test'")["error"].dropna().abs()}
    return Answer.of("census", summary=summary, suspect_z=census_figures.SUSPECT_Z, **values)
