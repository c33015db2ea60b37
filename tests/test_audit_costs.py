"""The audit's criteria of speed and cost. No test here measures time: clocks and rates are planted."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import igneum_lab as ig
from igneum_lab.backends.timing import Timing
from igneum_lab.experiments.audit import costs, speeds
from igneum_lab.kit.timing import KitError, KitTime

FEW = {"programs": 8, "epochs": 4, "days": 4, "kit": False}
SMALL = {"log2_words": 16, "cache_log2_words": 12}
TEMPERED = ig.load_design("igneum-tempered")
SHORT = ig.IGNEUM.replace(generator=ig.chained, levers={"loads": 8, "gap": 1}, iterations=4)


@pytest.fixture(scope="module")
def cpu():
    with ig.open_device("cpu") as device:
        yield device


@pytest.fixture
def judge(cpu):
    def row(design, criterion, **changes):
        [found] = ig.audit(design, cpu, [criterion], **FEW | changes).itertuples()
        assert pd.isna(found.value) or found.low <= found.value <= found.high
        return found

    return row


def chain(draw, loads=8):
    """Each instruction reads the register that the one before wrote."""
    ops = ("load", "add") * loads
    return [ig.Instruction(op, n % 8, (n - 1) % 8, imm=draw.below(2**32)) for n, op in enumerate(ops)]


def sometimes(one_in, change):
    def generator(draw):
        return change(chain(draw)) if draw.below(one_in) == 0 else chain(draw)

    return ig.IGNEUM.replace(generator=generator, levers={}, iterations=4)


def test_epoch_spread(judge):
    sound = judge(SHORT, "epoch_spread")
    assert (sound.passed, sound.basis, "prediction for an H100" in sound.detail) == (True, "predicted", True)
    fewer_loads = sometimes(100, lambda program: [replace(program[0], op="sub"), *program[1:]])
    rare = judge(fewer_loads, "epoch_spread", programs=600)
    assert (rare.passed, rare.value) == (False, pytest.approx(8 / 7, abs=0.01))
    assert judge("ethash", "epoch_spread").basis == "derived"


def test_shortcut_is_judged_on_the_worst_card_with_a_part_of_the_cache(judge):
    assert judge(SHORT.replace(item_rounds=64), "shortcut").passed
    for flaw in ({"item_rounds": 4}, {"item_rounds": 64, "closed_form": True}):
        assert not judge(SHORT.replace(**flaw), "shortcut").passed
    chained, apart = SHORT.replace(item_rounds=16), SHORT.replace(item_rounds=16, cache_chain=1)
    assert ig.predict_cards(ig.workload(chained.program(), chained.dataset())).loc["H100", "shortcut_penalty"] > 10
    found = judge(chained, "shortcut")
    assert (found.passed, "keeps one line in" in found.detail, judge(apart, "shortcut").passed) == (False, True, True)


def test_sorting_is_judged_on_the_worst_card(judge):
    assert judge(TEMPERED, "sorting").passed
    flawed = TEMPERED.replace(registers=16, gap=15)
    gains = ig.predict_cards(ig.workload(flawed.program(), flawed.dataset()))["sorting_gain"]
    found = judge(flawed, "sorting")
    assert gains["H100"] < 1.05
    assert (found.passed, found.basis, gains.idxmax() in found.detail) == (False, "predicted", True)


def test_sorting_cannot_gain_on_wide_pages(judge):
    found = judge("ethash", "sorting")
    assert (found.passed, found.high < 1, "does not take this design" in found.detail) == (True, True, True)


def test_chip_follows_the_best_chip(judge):
    rows = [judge(design, "chip") for design in ("kawpow", "ethash", TEMPERED, TEMPERED.replace(log2_words=25))]
    assert [row.passed for row in rows] == [True, True, False, False]
    assert rows[0].value < rows[1].value == 1 < rows[2].value < rows[3].value
    assert "our own assumptions" in rows[0].detail


def test_the_verifier_stands_in_on_the_heaviest_epoch(judge, monkeypatch):
    monkeypatch.setattr(costs, "verify_ms", lambda program, *_: program.loads_per_hash / 5)
    sound = judge(SHORT.replace(**SMALL), "verify_time")
    slow = sometimes(50, lambda program: [replace(i, op="load") for i in program]).replace(**SMALL)
    assert (sound.passed, judge(slow, "verify_time", programs=300).passed) == (True, False)
    assert "16 KiB" in sound.detail
    monkeypatch.setattr(costs, "time_kits", lambda *_: None)
    assert "no C compiler" in judge(SHORT.replace(**SMALL), "verify_time", kit=True).detail


def kit_time(*turn_ms, precheck_ms=None):
    ms = float(np.median(turn_ms))
    return KitTime(ms, min(turn_ms), max(turn_ms), ms, turn_ms, ms, precheck_ms, 1.0, 2**20, "cc")


@pytest.mark.parametrize(
    ("turns", "verdict", "asked"),
    [((8, 9), "passes", [6]), ((11, 12), "fails", [6]), ((9, 11), "undecided", [6, 18, 54])],
)
def test_the_kit_is_timed_longer_while_in_doubt(judge, monkeypatch, turns, verdict, asked):
    calls = []

    def timed(designs, seeds, day, count):
        calls.append(count)
        return [kit_time(*turns * (count // 2)), kit_time(*[sum(turns) / 8] * count)][: len(designs)]

    monkeypatch.setattr(costs, "time_kits", timed)
    found = judge(SHORT, "verify_time", kit=True)
    assert (found.verdict, calls) == (verdict, asked)
    assert "which is 4× (" in found.detail


def test_a_kit_that_does_not_build_is_no_pass(judge, monkeypatch):
    def broken(*_):
        raise KitError("cc could not build the kit")

    monkeypatch.setattr(costs, "time_kits", broken)
    assert judge(SHORT, "verify_time", kit=True).verdict == "not run"


def test_junk_share(judge, monkeypatch):
    ethash = ig.load_design("ethash")
    bare = ethash.replace(finish=lambda p, *frame: [word ^ own for word, own in zip(p, ethash.start(*frame))])
    assert [judge(design, "junk_share").value for design in (TEMPERED, bare)] == [1, 1]
    assert "can steer" in judge(bare, "junk_share").detail
    assert judge(ethash, "junk_share").passed
    assert not judge(ethash.replace(closed_form=True), "junk_share").passed
    for precheck_ms, passes in ((0.002, True), (0.2, False)):
        monkeypatch.setattr(costs, "time_kits", lambda *_, ms=precheck_ms: [kit_time(3, 3.1, precheck_ms=ms)] * 2)
        assert judge(ethash, "junk_share", kit=True).passed == passes


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(speeds, "_LONGER", (1,))
    monkeypatch.setattr(speeds, "_FAR", 0)
    for name in ("_RANKING", "_CHOOSING", "_RATIO"):
        monkeypatch.setattr(speeds, name, 0.002)


@pytest.mark.slow
def test_a_gpu_measures_the_rates(opencl, briefly, monkeypatch):
    monkeypatch.setattr(opencl, "is_gpu", True)
    design = ig.IGNEUM.replace(generator=lambda draw: chain(draw, 2), levers={}, iterations=1, item_rounds=1, **SMALL)
    card = ig.audit(design, opencl, "epoch_spread shortcut sorting", programs=2, epochs=2)
    assert card["detail"].str.contains("measured", case=False).all(), card["detail"].tolist()
    assert card["value"].notna().all()


@pytest.mark.thorough
def test_a_gpu_measures_a_design_with_lanes(opencl, briefly, monkeypatch):
    monkeypatch.setattr(opencl, "is_gpu", True)
    design = ig.load_design("kawpow").replace(iterations=2, item_rounds=2, **SMALL)
    details = ig.audit(design, opencl, "epoch_spread shortcut sorting", programs=2, epochs=2)["detail"]
    assert details.str.contains("measured", case=False).tolist() == [True, True, False], details.tolist()


def test_a_wrong_kernel_gives_no_rate(judge, cpu, briefly, monkeypatch):
    monkeypatch.setattr(cpu, "is_gpu", True)
    assert judge(SHORT.replace(**SMALL), "epoch_spread", epochs=2).basis == "measured"
    monkeypatch.setattr(cpu._output, "read", lambda start, count: np.zeros(count, np.uint64))
    wrong = judge(SHORT.replace(**SMALL), "epoch_spread", epochs=2)
    assert (wrong.passed, "differs from the CPU" in wrong.detail) == (pd.NA, True)


def test_a_long_ranking_gives_every_epoch_the_same_batch(cpu, monkeypatch):
    def planted(miners, seconds, samples, batches=None):
        """The miners are equally fast, but each launch costs as much as a thousand hashes."""
        sizes = batches or {epoch: 1024 * (1 + epoch) for epoch in miners}
        return {epoch: Timing(size, [1000.0 + size] * samples) for epoch, size in sizes.items()}

    monkeypatch.setattr(speeds, "time_alternately", planted)
    miners = dict.fromkeys(range(3), SimpleNamespace(program=SHORT.program()))
    rates = speeds._timed(SimpleNamespace(device=cpu), miners, 0.04, rounds=35)
    assert np.array_equal([*rates.values()], np.full((3, 35), 1024 / 2024))


@pytest.fixture
def noisy_audits(judge, cpu, monkeypatch):
    """Audits of 64 epochs whose true rates are given. Launches vary by `noise`, and one in twenty stalls."""
    monkeypatch.setattr(cpu, "is_gpu", True)
    monkeypatch.setattr(speeds, "_compiled", lambda _, programs: dict(enumerate(programs)))

    def audits(rates, noise, count=10, design=SHORT, **changes):
        random = np.random.default_rng(1)

        def timed(_, miners, seconds, rounds=None):
            shape = len(miners), rounds or max(7, int(seconds / 0.05))
            took = random.normal(1, noise, shape) * np.where(random.random(shape) < 0.05, 3, 1)
            return {epoch: 1e6 * rates[epoch] / each for epoch, each in zip(miners, took)}

        monkeypatch.setattr(speeds, "_timed", timed)
        return [judge(design, "epoch_spread", epochs=64, **changes) for _ in range(count)]

    return audits


def graded(spread):
    """Most epochs are near the middle, and the two ends are `spread` apart."""
    bell = ndtri((np.arange(64) + 0.5) / 64)
    return np.interp(bell, bell[[0, -1]], (1, spread))


def one_apart(ratio):
    return np.where(np.arange(64) == 9, ratio, 1)


@pytest.mark.parametrize(("rates", "verdict"), [(np.ones(64), "passes"), (one_apart(1.06), "fails")])
def test_noise_fails_no_sound_design(noisy_audits, rates, verdict):
    """The fastest of 64 medians of seven launches is 6% above the slowest."""
    assert {row.verdict for row in noisy_audits(rates, noise=0.03)} == {verdict}


@pytest.mark.parametrize("noise", [0.02, 0.04])
@pytest.mark.parametrize("rates", [graded(1.04), one_apart(1.04), one_apart(1 / 1.04)], ids=["graded", "fast", "slow"])
def test_noise_that_hides_the_ends_passes_no_uneven_design(noisy_audits, rates, noise):
    assert "passes" not in {row.verdict for row in noisy_audits(rates, noise)}


@pytest.mark.parametrize("rates", [np.ones(64), graded(1.02), graded(1.15)], ids=["even", "nearly", "uneven"])
def test_picking_a_seed_gains_no_more_than_the_spread(noisy_audits, rates):
    for row in noisy_audits(rates, noise=0.03, count=3):
        assert 1 <= float(re.search(r"gains ([\d.]+)×", row.detail)[1]) <= round(row.value, 2)


def test_a_rare_epoch_is_measured_apart_from_the_usual_ones(noisy_audits):
    design = sometimes(300, lambda program: [replace(program[0], op="sub"), *program[1:]])
    for row in noisy_audits(np.r_[np.ones(64), 1.2], noise=0.01, count=3, design=design, programs=2000):
        usual = float(re.search(r"runs ([\d.]+)×", row.detail)[1])
        assert (row.verdict, usual < 1.03, row.value) == ("fails", True, pytest.approx(1.2, abs=0.02))


def test_a_card_too_noisy_to_rank_the_epochs_says_so(noisy_audits):
    rows = noisy_audits(np.ones(64), noise=0.1)
    assert {row.verdict for row in rows} == {"undecided"}
    warned = ["may have missed a wider pair" in row.detail for row in rows]
    assert any(warned)
    assert warned == [row.value <= 1.03 for row in rows]
