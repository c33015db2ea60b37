"""Can a miner go faster than it should? `epoch_spread`, `shortcut` and `sorting`.

A GPU measures its own figures, and the card model predicts those of every other listed card. A processor's rates say
nothing of a GPU's, so there all are predicted.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...backends.protocol import Miner, Shortcut
from ...backends.timing import time_alternately
from ...codegen.emit import unrolls
from ...common.arguments import NotApplicable
from ...design.program import Program
from ...hardware.cards import card_named, predict_cards
from ..answers import paragraph
from ..measuring import (
    HONEST,
    TUNED,
    Ratio,
    picking_gain,
    require_verified,
    shortcut_options,
    shortcut_race,
    sorting_race,
)
from .finding import Chart, Finding, NotRunError
from .subject import CARD, Subject

# Seconds for each miner: to rank all the epochs, to choose among the nearest to each end, and for a ratio.
_RANKING, _CHOOSING, _RATIO = 0.04, 0.15, 0.5
_NEAR_THE_END, _PICKED_FROM = 3, 64
_LONGER = (1, 3, 9)  # times as long, while an interval holds the threshold
# The launches of each epoch in the longer rankings. Many short ones average out a card's changing clock.
_RANKING_ROUNDS = dict(zip(_LONGER[1:], (35, 175)))
_SORTING_PROGRAMS, _PLANNED_PROGRAMS = 2, 8
_THINNINGS = (2, 4)  # a warp waits for its slowest lane, so a GPU gains nothing from keeping less
_CLOSE, _FAR = 0.9, 3  # times a threshold
_THIS_GPU = "this GPU"


def ratio_chart(title: str, ratios: Mapping[str, Ratio], limit: float | None, **look: Any) -> Chart:
    values, low, high = zip(*ratios.values())
    names = list(ratios)
    if _THIS_GPU in ratios:
        names = [f"{name}, {'measured' if name == _THIS_GPU else 'predicted'}" for name in names]
    return Chart(title, names, values, low=low, high=high, limit=limit, **look)


def settled(measure: Callable[[int], Ratio], limit: float) -> Ratio:
    """Measure, and again for longer while the interval holds the threshold. `measure` takes how many times as long."""
    for longer in _LONGER:
        ratio = measure(longer)
        if not ratio.low <= limit <= ratio.high:
            break
    return ratio


def epoch_spread(subject: Subject) -> Finding:
    programs, count, limit = subject.epochs, subject.sample.epochs, subject.limits["epoch_spread"]
    if len({program.code.tobytes() for program in programs}) == 1:
        chart = Chart.ranked("rate against the slowest", np.ones(len(programs)), "epochs", limit)
        return Finding(1.0, "derived", paragraph("speeds", "one_program", count=len(programs)), [chart])
    if subject.device.is_gpu:
        rates, usual, spread = _measured_spreads(subject, _compiled(subject, programs))
    else:
        rates = subject.predicted_rates["direct"].to_numpy()
        if not rates.all():
            raise NotRunError(f"the dataset does not fit an {CARD}")
        usual, spread = (Ratio(*[_width(some)] * 3) for some in (rates[:count], rates))

    own = np.sort(rates[:count])
    gains = np.interp(own, own[[0, -1]], (1, usual.value))  # noise stretches a ranking beyond its measured ends
    picking = picking_gain(gains, _PICKED_FROM)
    figures = {"usual": usual.value, "spread": spread.value, "mean": own.mean(), "picking": picking}
    figures |= {"ranked": _width(rates), "limit": limit}
    rarest = [program.seed for program in programs[count:]]
    detail = paragraph(
        "speeds", "spread", subject=subject, picked_from=_PICKED_FROM, rarest=rarest, card=CARD, **figures
    )
    chart = Chart.ranked("rate against the slowest", rates / rates.min(), "epochs", limit)
    return Finding(spread.value, "measured" if subject.device.is_gpu else "predicted", detail, [chart], spread[1:])


def _compiled(subject: Subject, programs: Sequence[Program]) -> dict[int, Miner]:
    subject.device.compile_ahead((program, subject.dataset, {}) for program in programs)
    return {epoch: subject.device.compile(program, subject.dataset) for epoch, program in enumerate(programs)}


def _timed(
    subject: Subject, miners: Mapping[int, Miner], seconds: float, rounds: int | None = None
) -> dict[int, np.ndarray]:
    """Each miner's rate in each round.

    A short launch's rate depends on its size, and no number of rounds averages that out. So where `rounds` is given,
    all take one batch: the least of those that they would take in `seconds`.
    """
    batches = None
    if rounds:
        pilots = time_alternately(miners, seconds, samples=1).values()
        batches = dict.fromkeys(miners, min(pilot.batch for pilot in pilots))
    timings = time_alternately(miners, seconds, samples=rounds, batches=batches)
    for epoch, timing in timings.items():
        timing.require_verified(f"{subject.device}'s miner of seed {miners[epoch].program.seed!r}")
    return {epoch: timing.rates() for epoch, timing in timings.items()}


def _width(rates: np.ndarray) -> float:
    return float(rates.max() / rates.min())


def _measured_spreads(subject: Subject, miners: Mapping[int, Miner]) -> tuple[np.ndarray, Ratio, Ratio]:
    """The last ranking's Mhash/s, the spread of the usual epochs, and their spread with the rarest."""
    count, limit = subject.sample.epochs, subject.limits["epoch_spread"]
    rankings: dict[int, np.ndarray] = {}

    def longest() -> np.ndarray:
        return rankings[max(rankings)]

    def measure(epochs: int, longer: int) -> Ratio:
        if longer not in rankings:
            rounds = _timed(subject, miners, _RANKING, _RANKING_ROUNDS.get(longer))
            rankings[longer] = np.array([np.median(each) for each in rounds.values()]) / 1e6
        return _bracket(subject, miners, longest()[:epochs], longer)

    spread = usual = settled(partial(measure, count), limit)
    if _width(longest()) > _width(longest()[:count]):
        spread = Ratio(*map(max, usual, settled(partial(measure, len(miners)), limit)))
    return longest(), usual, spread


def _bracket(subject: Subject, miners: Mapping[int, Miner], rates: np.ndarray, longer: int) -> Ratio:
    """The greatest of many noisy rates is too high, and the least too low, so those two are timed afresh, in turns.

    But noise may have chosen a pair that is not the widest. So that pair can convict a design, and cannot clear it:
    the interval reaches up to the width of the whole ranking.
    """
    order = np.argsort(rates).tolist()
    near = {epoch: miners[epoch] for epoch in order[:_NEAR_THE_END] + order[-_NEAR_THE_END:]}
    rounds = _timed(subject, near, _CHOOSING * longer)
    slowest, *_, fastest = sorted(near, key=lambda epoch: np.median(rounds[epoch]))
    ends = {epoch: miners[epoch] for epoch in (fastest, slowest)}
    pair = Ratio.of(*_timed(subject, ends, _RATIO * longer).values())
    return Ratio(max(1.0, pair.value), max(1.0, pair.low), max(pair.high, _width(rates)))


def shortcut(subject: Subject) -> Finding:
    rates, limit = subject.predicted_rates, subject.limits["shortcut"]
    least = int((rates["direct"] / rates["shortcut"]).fillna(np.inf).argmin())
    work = subject.work(least, sorting=False)
    cards = predict_cards(work, subject.facts)
    measured = None
    if subject.device.is_gpu:
        tried = {TUNED: Shortcut()}
        if work.cache_bytes and subject.design.machine.plain:
            tried["untuned"] = Shortcut(tuned=False)
        tried |= {f"1 in {k}": Shortcut(keep_every=k) for k in _THINNINGS if k <= work.chain_lines}
        measured = settled(partial(_least_penalty, subject, subject.epochs[least], tried), limit)
        if measured.value < _FAR * limit:  # a miner that is far slower takes long to time
            other = subject.epochs[int(least == 0)]
            measured = min(measured, settled(partial(_least_penalty, subject, other, {TUNED: Shortcut()}), limit))
    penalties = _on_each_card(subject, cards, "shortcut_penalty", measured)
    worst = min(penalties, key=penalties.__getitem__)
    kept = int(cards["keep_every"].get(worst, 0))
    detail = paragraph("speeds", "shortcut", subject=subject, work=work, ratios=penalties, worst=worst, keep_every=kept)
    chart = ratio_chart("time against an honest miner's", penalties, limit, at_least=True, log=True)
    return _on_the_worst_card(penalties, worst, detail, chart)


def _least_penalty(subject: Subject, program: Program, shortcuts: Mapping[str, Shortcut], longer: int) -> Ratio:
    device, dataset, taken = subject.device, subject.dataset, {}
    options = {name: shortcut_options(device.backend, program, each, dataset) for name, each in shortcuts.items()}
    device.compile_ahead((program, dataset, each) for each in options.values())
    for name, each in shortcuts.items():
        with suppress(NotApplicable):  # the model still prices a miner that we do not have
            device.compile(program, dataset, **options[name])
            taken[name] = each
    rows = shortcut_race(device, program, dataset, _CHOOSING * longer, taken | {TUNED: Shortcut()})
    require_verified(*rows.values())
    return min(Ratio.read(row, "penalty") for name, row in rows.items() if name != HONEST)


def sorting(subject: Subject) -> Finding:
    planned = range(min(_PLANNED_PROGRAMS, max(1, subject.sample.epochs // _PLANNED_PROGRAMS)))
    tables = [predict_cards(subject.work(epoch, sorting=True), subject.facts) for epoch in planned]
    order = sorted(planned, key=lambda epoch: -tables[epoch]["sorting_gain"].fillna(0).max())
    cards, limit = tables[order[0]], subject.limits["sorting"]
    measured, refusal, has_miner = None, "", unrolls(subject.first, subject.dataset)
    if subject.device.is_gpu and has_miner:
        try:
            measured = _measured_gain(subject, [subject.epochs[epoch] for epoch in order[:_SORTING_PROGRAMS]])
        except _RefusedError as error:
            refusal = str(error)
    gains = _on_each_card(subject, cards, "sorting_gain", measured)
    worst = max(gains, key=gains.__getitem__)
    facts = {"ratios": gains, "worst": worst, "programs": len(planned), "has_miner": has_miner, "refusal": refusal}
    detail = paragraph("speeds", "sorting", subject=subject, **facts)
    return _on_the_worst_card(
        gains, worst, detail, ratio_chart("sorted rate against the direct kernel's", gains, limit)
    )


class _RefusedError(Exception):
    """The sorting miner does not run on this GPU."""


def _measured_gain(subject: Subject, programs: Sequence[Program]) -> Ratio:
    """A sorting miner can take many seconds to build, so the next program is raced only after a narrow pass."""

    def measure(program: Program, longer: int) -> Ratio:
        row = sorting_race(subject.device, program, subject.dataset, _RATIO * longer, samples=6 * min(longer, 3))
        if "refused" in row:
            raise _RefusedError(row["refused"])
        require_verified(row)
        return Ratio.read(row, "ratio")

    limit, gains = subject.limits["sorting"], []
    for program in programs:
        gains.append(settled(partial(measure, program), limit))
        if not _CLOSE * limit < gains[-1].value <= limit:
            break
    return max(gains)


def _on_each_card(subject: Subject, cards: pd.DataFrame, column: str, measured: Ratio | None) -> dict[str, Ratio]:
    """The predictions of `column`. What was measured on this GPU takes the place of its own."""
    ratios = {str(card): Ratio.read(row, column) for card, row in cards.dropna(subset=column).iterrows()}
    if measured is not None:
        ratios.pop(card_named(subject.device.model, subject.facts, subject.device.memory_bytes) or "", None)
        return {_THIS_GPU: measured} | ratios
    if not ratios:
        raise NotRunError("no listed card has the memory for both miners")
    return ratios


def _on_the_worst_card(ratios: Mapping[str, Ratio], worst: str, detail: str, chart: Chart) -> Finding:
    value, low, high = ratios[worst]
    evidence = {"card": worst} | (ratios[_THIS_GPU].columns("measured") if _THIS_GPU in ratios else {})
    basis: Any = "measured" if worst == _THIS_GPU else "predicted"
    return Finding(value, basis, detail, [chart], (low, high), evidence=evidence)
