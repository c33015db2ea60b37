"""Which settings of a design pass the audit, and which of those are best? See `docs/search.md`."""

from collections import Counter
from functools import partial
from typing import Annotated, Self

import pandas as pd
from pydantic import BeforeValidator, model_validator

from ...common.status import say
from ...design.design import Design
from ...design.primitives import fnv_words, seed_bytes
from ...hardware.facts import load_facts
from ...runs.parameters import Place, SharedParameters
from ...runs.readers import whole
from ...runs.runner import Run
from ...runs.tables import latest, load_results
from ...runs.values import plain
from .. import variants
from ..answers import Answer
from ..audit.scorecard import chosen_criteria
from ..audit.subject import Sample
from ..audit.thresholds import load_thresholds
from ..variants import Axes, Setting
from . import judging, ranking, space
from .judging import FIGURES, OBJECTIVES, Terms
from .ranking import Requirement, ranked_finalists, ranked_trials

MAX_TRIALS = 10_000
EVEN, NEAR = "even", ("near 1", "near 2")  # the rounds, each a table of the run
NEAR_SHARE = 0.2  # of the trials, for each round near the front

_OWN_COLUMNS = {*FIGURES, "failed", "error", "safe", "front", "given", "table", "basis", "start", "require", "setting"}
_STAMPED = {
    "start_digest": "started from another design: its numbers, its functions or its rule differ",
    "sample_digest": "had another seed or day",
    "thresholds_digest": "was judged by other thresholds or criteria",
    "facts_digest": "was judged by other hardware facts",
}


class Parameters(SharedParameters):
    experiment = "search"
    space: Annotated[Axes, BeforeValidator(variants.read_axes)]
    require: Annotated[tuple[Requirement, ...], BeforeValidator(ranking.read_requirements)]
    criteria: Annotated[tuple[str, ...], BeforeValidator(lambda names: chosen_criteria(names or judging.RACED))]
    trials: Annotated[int, whole(0, MAX_TRIALS)]
    finalists: Annotated[int, whole(0, 32)]
    trials_from: Place
    thresholds: Place
    facts: Place

    @model_validator(mode="after")
    def _meet_the_space(self) -> Self:
        axes = variants.checked_axes(self.design, self.space or space.usual(self.design), "space")
        if clash := axes.keys() & _OWN_COLUMNS:
            raise ValueError(f"space: the lever {min(clash)} has the name of a trial's own column. Rename the lever")
        vars(self)["space"] = axes
        self.terms()  # a bad file is refused now, and does not fail every trial
        return self

    def terms(self, *, for_finalists: bool = False) -> Terms:
        sample = Sample(plain(self.seed), plain(self.day), programs=16, epochs=2)
        named = {*self.criteria, *judging.RACED, *(each.figure for each in self.require)}
        criteria = tuple(name for name in judging.FOR_FINALISTS if for_finalists or name in named)
        if for_finalists:
            sample = Sample(f"{plain(self.seed)}/unseen", f"{plain(self.day)}/unseen", programs=64, epochs=4, days=32)
        require = "; ".join(map(str, self.require))
        return Terms(self.design, sample, load_thresholds(self.thresholds), load_facts(self.facts), require, criteria)

    @property
    def own_setting(self) -> Setting:
        own = variants.own_values(self.design)
        return {name: own[name] for name in self.space}


def trials(run: Run, p: Parameters) -> pd.DataFrame:
    """A row for each trial, with its setting, its figures, and whether it is `safe` and on the `front`."""
    if p.trials_from:
        return stored_trials(p)
    seed = fnv_words([seed_bytes(p.seed)])[0].tolist()
    each, terms = int(NEAR_SHARE * p.trials), p.terms()

    def tried(name: str, settings: list[Setting]) -> list[pd.DataFrame]:
        settings = sorted(settings, key=lambda setting: setting.get("cache_log2_words", 0))  # each cache is filled once
        points = [{"setting": setting} for setting in settings]
        return [run.sweep(partial(judging.trial, terms=terms), points, name)] if points else []

    try:
        rounds = tried(EVEN, space.evenly(p.space, p.trials - len(NEAR) * each, seed, p.own_setting))
        for number, name in enumerate(NEAR if each else ()):
            table = ranked_trials(pd.concat(rounds), p.require)
            front = table["setting"][table["front"]].tolist()
            rounds += tried(name, space.near(p.space, front, table["setting"], each, [number, *seed]))
    finally:
        judging.forget()
    return ranked_trials(pd.concat(rounds) if rounds else pd.DataFrame(columns=["setting", *p.space]), p.require)


def stored_trials(p: Parameters) -> pd.DataFrame:
    """The trials of an earlier search, perhaps from another machine, provided that this one would judge them alike."""
    rows = latest(load_results(p.trials_from, "search"))
    rows = rows[rows["table"].isin([EVEN, *NEAR])]
    if (searches := rows["run_id"].nunique()) != 1:
        raise ValueError(f"trials_from must hold the trials of one search, and {p.trials_from} has {searches}")
    for column, stamp in p.terms().stamps().items():
        if column not in rows or (rows[column] != stamp).any():
            cause = _STAMPED[column] if column in rows else "does not say what code and thresholds judged it"
            raise ValueError(f"the search in {p.trials_from} {cause}. Leave trials_from empty, to try them again")
    if any(setting.keys() != p.space.keys() or not space.holds(p.space, setting) for setting in rows["setting"]):
        raise ValueError(f"the search in {p.trials_from} has trials outside this space. Give the same space as it had")
    say(f"The {len(rows):,} trials are those of the run {rows['run_name'].iloc[0]!r}.")
    return ranked_trials(rows.dropna(axis=1, how="all"), p.require)


def finalists(run: Run, p: Parameters, table: pd.DataFrame) -> pd.DataFrame:
    """The design as it was given and the best of the front, judged again on seeds and a day that no trial saw.

    A GPU races them, and each figure is then the worst of its measurement and the other cards' predictions. `basis`
    and `sorting_basis` say which of those gave `shortcut` and `sorting`.
    """
    table = ranked_trials(table, p.require)
    others = [each for each in ranking.best_first(table[table["front"]])["setting"] if each != p.own_setting]
    points = [{"setting": p.own_setting, "given": True}]
    points += [{"setting": setting, "given": False} for setting in others[: p.finalists]]
    try:
        return run.sweep(partial(judging.trial, terms=p.terms(for_finalists=True)), points, "finalists")
    finally:
        judging.forget()


def summary(table: pd.DataFrame, p: Parameters | None = None) -> pd.DataFrame:
    """The columns to read first: of the finalists, or of the front, with the fewest changes first."""
    require, measured = p.require if p else None, []
    if "given" in table and table["given"].notna().all():
        rows = ranked_finalists(table, require)
        measured = ["sorting", "mhash_s", "share_of_limit", "basis", "sorting_basis"]
    else:
        rows = ranked_trials(table, require).query("front").sort_values(["changes", "verify_time"])
    shown = ["design", *ranking.levers(rows), *OBJECTIVES, *measured, "changes", "failed", "error"]
    return rows.filter(shown).dropna(axis=1, how="all")


def pick(table: pd.DataFrame, p: Parameters, trial: int | str | None = None, *, name: str = "") -> Design:
    """A trial's design, by its row's number or its `design`. The default is the first that `summary` shows."""
    if trial is None:
        if (front := summary(table, p)).empty:
            raise ValueError("no trial ran, so there is none to pick")
        trial = front["design"].iloc[0]
    rows = table[table["design"] == trial] if isinstance(trial, str) else table[table.index == trial]
    if rows.empty:
        raise ValueError(f"there is no trial {trial!r}. Give a row's number or its design, as summary shows them")
    row = rows.iloc[0]
    if row["start_digest"] != p.design.digest:
        raise ValueError(f"that trial is of a search that started from another design than {p.design!r}")
    design = judging.design_at(p.design, row["setting"])
    return design.replace(name=name) if name else design


def answer(table: pd.DataFrame, finalists: pd.DataFrame | None = None, p: Parameters | None = None) -> Answer:
    """Of a search's trials and finalists, or of its loaded rows, which hold both."""
    tried = ranked_trials(table, p.require if p else None)
    best = ranked_finalists(table if finalists is None else finalists, p.require if p else None)
    safe = tried[tried["safe"]]
    never_safe = {name: sorted(set(tried[name]) - set(safe[name])) for name in ranking.levers(safe)}
    return Answer.of(
        "search",
        trials=tried,
        safe=safe,
        front=tried[tried["front"]],
        never_safe={name: [f"{value:g}" for value in values] for name, values in never_safe.items() if values},
        reasons=[f"{name} ({count:,})" for name, count in _reasons(tried).most_common()],
        errors=tried["error"].dropna().tolist(),
        finalists=best,
        raced=best[best.get("mhash_s", pd.Series(index=best.index)).notna()].drop(columns="design"),
        idle=_idle_levers(p) if p else [],
    )


def _reasons(tried: pd.DataFrame) -> Counter[str]:
    return Counter(name for failed in tried["failed"] for name in ranking.failures(failed))


def _idle_levers(p: Parameters) -> list[str]:
    try:
        return variants.ignored(p.design, p.space)
    except (ValueError, TypeError):  # the space holds settings that the design refuses, and their rows say so
        return []
