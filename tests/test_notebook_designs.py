"""Designs in the experiments: parameters that override them, sweeps of any number, and their registers."""

import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import run_notebook
from odd_design import WIDE_DATASET, WIDE_PROGRAM

import igneum_lab as ig
from igneum_lab.backends.gpu.device import GpuDevice
from igneum_lab.experiments import benchmarks, census, conformance, launch_shape, miners, shortcut, statistics, sweep
from igneum_lab.experiments.measuring import ReadLimit, in_nanojoules, shortcut_race
from igneum_lab.experiments.variants import read_axes
from igneum_lab.present import plots, tour

TINY = ig.IGNEUM.replace(name="tiny", log2_words=12, cache_log2_words=11, iterations=2, load_weight=30)


def spaced(draw, gap=3):
    return [ig.Instruction("add" if n % (gap + 1) else "load", n % 8, (n - 1) % 8, imm=draw.word()) for n in range(16)]


SPACED = TINY.replace(name="spaced", generator=spaced)


@pytest.fixture
def here(tmp_path):
    return {"device": "cpu", "results_dir": tmp_path}


@pytest.mark.parametrize(
    "notebook", [sweep, census, statistics, shortcut, miners, launch_shape, conformance, benchmarks]
)
def test_an_unset_parameter_takes_the_designs_value_and_a_given_one_changes_its_digest(notebook):
    unset, changed = (notebook.Parameters(design=TINY, **more) for more in ({}, {"dataset_log2": "14"}))
    assert (unset.design.digest, unset.dataset_log2, unset.dataset) == (TINY.digest, 12, TINY.dataset())
    assert changed.design.digest == TINY.replace(log2_words=14).digest != TINY.digest
    assert changed.dataset.log2_words == 14


def test_levers_follow_the_design_unless_given():
    assert census.Parameters(design=TINY).load_weight == 30
    assert census.Parameters(design=TINY, load_weight=25).design.digest == TINY.replace(load_weight=25).digest
    assert [each.design for each in statistics.Parameters(design=TINY, programs=1).subjects()] == [TINY]
    assert sweep.Parameters(wide_frac=25).axes == {"load_weight": (10, 25, 40), "wide_frac": (25,)}
    assert sweep.Parameters(vary="iterations=4,8", wide_frac=50).axes == {"iterations": (4, 8), "wide_frac": (50,)}


def test_a_design_file(tmp_path):
    (tmp_path / "d.py").write_text(
        "import igneum_lab as ig\nmine = ig.IGNEUM.replace(name='mine', iterations=3)\nx = 1"
    )
    assert sweep.Parameters.read({"design": f"{tmp_path}/d.py:mine"}).design.iterations == 3
    for name, words in (
        (f"{tmp_path}/d.py:x", "not a Design"),
        ("igneum-bund", "Did you mean"),
        (7, "must be a Design"),
    ):
        with pytest.raises(ValueError, match=words):
            sweep.Parameters.read({"design": name})


@given(
    st.dictionaries(
        st.sampled_from(["gap", "iterations", "x_2"]), st.sets(st.integers(10, 99), min_size=1, max_size=3)
    ),
    st.sampled_from(["=", " = ", ": "]),
    st.sampled_from([",", ", ", " "]),
    st.sampled_from([";", " ", ", ", "\n"]),
)
def test_any_spelling_of_vary(axes, equals, comma, between):
    text = between.join(name + equals + comma.join(map(str, values)) for name, values in axes.items())
    assert read_axes(text) == read_axes(axes) == {name: tuple(sorted(values)) for name, values in axes.items()}


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("iteratons=4,8", "Did you mean iterations"),
        ("iterations", "must look like"),
        ("iterations=", "takes from 1"),
        ("iterations=2.5", "iterations must be"),
        ("registers=8,12", "must be 8, 16 or 32"),
        ("iterations=4; iterations=8", "twice"),
        ("load_weight=12,5%", "ambiguous"),
    ],
)
def test_a_bad_vary(vary, words):
    with pytest.raises(ValueError, match=words):
        sweep.Parameters.read({"vary": vary})


def test_a_sweep_of_a_field_and_a_lever_leaves_out_what_the_generator_ignores(here, capsys):
    p = sweep.Parameters(design=SPACED, vary="gap=1,7; item_rounds=2", wide_frac=50, programs=2, seconds=0.003, **here)
    with p.start() as run:
        table = sweep.rates(run, p)
    assert "wide_frac is left out, because the generator of 'spaced' ignores it" in capsys.readouterr().err
    settings = table.drop_duplicates("design_digest")[["gap", "item_rounds", "loads_per_hash", "baseline"]]
    assert settings.to_numpy().tolist() == [[3, 8, 8, True], [1, 2, 16, False], [7, 2, 4, False]]
    assert (len(table), table["design_digest"][0], set(table["design"])) == (6, SPACED.digest, {"spaced"})
    assert sweep.effects(table)["ratio"].notna().all()
    assert "Raising gap from 1 to 7, at item_rounds 2," in repr(sweep.answer(table))
    assert "wide_frac is left out" in repr(sweep.answer(table))
    assert [ax.get_xlabel() for ax in plots.sweep.levers(table).axes[2:]] == ["gap", "item_rounds"]


def test_a_changed_design_does_not_resume(here):
    p = sweep.Parameters(design=TINY, vary="", programs=1, seconds=0.003, run_name="a", **here)
    with p.start() as run:
        assert "1 program" in repr(sweep.answer(sweep.rates(run, p)))
    with pytest.raises(ValueError, match="cannot be resumed: it has design"):
        sweep.Parameters(
            design=TINY.replace(iterations=3), vary="", programs=1, seconds=0.003, run_name="a", **here
        ).start()


def test_the_statistics_see_through_a_finish(here):
    weak = ig.load_design("igneum-bound").replace(closed_form=True, log2_words=22)
    p = statistics.Parameters(
        design=weak, seed="census/1282", programs=1, sample_log2=16, nonces_log2=16, state=True, **here
    )
    with p.start() as run:
        tests = statistics.tests(run, p)
    assert tests.groupby("looks_at")["passed"].all().to_dict() == {"hash": True, "registers": False}
    *_, registers = ig.Reference(p.dataset).steps(weak.program(p.seed), range(0, 2**16, 32))
    counted = np.concatenate(tests[tests["test"].str.startswith("bit frequency of")]["values"].tolist())
    assert counted.tolist() == [int((r >> bit & 1).sum()) for r in registers for bit in range(32)]
    assert "On the registers before the finish, the tests reject 1 of 1" in repr(
        statistics.answer(tests, pd.DataFrame())
    )
    assert plots.statistics.registers(tests).axes[0].has_data()


def test_a_census_of_a_cells_generator_on_dask_and_an_edited_rule(here):
    def generator(draw):  # pickle cannot carry it
        return spaced(draw, 1 + 2 * (os.getpid() == parent))

    parent, least = os.getpid(), 8
    design = SPACED.replace(generator=generator, closed_form=True)
    p = census.Parameters(
        design=design, programs=20, rule_programs=5, nonces=256, state=True, scheduler="local", **here
    )

    def rule(program):
        return program.loads_per_hash >= least

    with p.start() as run:
        summary = census.summary(run, p)
        before = census.trial(run, p, rule)
        least = 9
        after = census.trial(run, p, rule)
    assert summary.totals["loads_per_hash"] == 20 * 8
    assert "biased registers" in summary.weaknesses
    assert [(each["table"][0], each["accepted"].sum()) for each in (before, after)] == [
        ("rule rule", 5),
        ("rule rule.2", 0),
    ]


@pytest.mark.parametrize(("buffer", "free", "log2"), [(2**15, 2**30, 12), (2**14 - 4, 2**30, 11), (2**15, 2**15, 11)])
def test_a_small_card_shrinks_the_dataset_and_says_so(opencl, tmp_path, monkeypatch, capsys, buffer, free, log2):
    def small(device):
        device.max_buffer = buffer

    original = GpuDevice.__init__
    monkeypatch.setattr(GpuDevice, "__init__", lambda self, runtime: original(self, runtime) or small(self))
    monkeypatch.setattr(GpuDevice, "free_memory", lambda self: free)
    for size, expected in (("", log2), (12, 12)):
        p = sweep.Parameters(design=TINY, dataset_log2=size, device="opencl", results_dir=tmp_path)
        with p.start():
            assert p.dataset.log2_words == p.dataset_log2 == expected
        assert (f"(dataset_log2 {expected})" in capsys.readouterr().err) == (expected < 12)


def test_without_a_gpu_another_design_gets_a_prediction_and_not_igneums_rows(here):
    p = miners.Parameters(design=SPACED.replace(log2_words=28), programs=2, **here)
    with p.start() as run:
        table = miners.comparisons(run, p)
    assert (table["design"].tolist(), set(table["basis"])) == (["spaced"] * 2, {"predicted"})
    assert repr(miners.answer(table)).startswith("- The card model predicts")


def test_without_a_gpu_igneum_gets_its_published_rows(here):
    p = miners.Parameters(dataset_log2=14, **here)
    with p.start() as run:
        table = miners.comparisons(run, p)
    assert "These are the published measurements" in repr(miners.answer(table))
    assert miners.targets(table)["programs"].iloc[0] == 16
    shown = in_nanojoules(table.filter(miners.POWER_COLUMNS))
    assert shown["nanojoules_per_hash"].max() == pytest.approx(1e9 * table["joules_per_hash"].max(), abs=0.001)


def test_the_tour_explains_itself(tmp_path):
    sliders = tour.levers("igneum-genesis")
    assert "runs 104 loads, but 24 of them reread a word" in sliders.children[-1].value
    assert "the next turns wide at 29" in sliders.children[-1].value
    sliders.children[1].value = 29
    assert "wload" in sliders.children[-1].value
    assert set(tour.sweeps(tmp_path / "new")["source"]) == {"published"}
    key = tour.key(ig.generate())
    assert (key.loc["mad", "does"], key.loc["load", "reads"]) == ("d = d + (a * b)", "4 bytes")
    assert key["instructions"].sum() == 64


@pytest.mark.parametrize(
    ("design", "seed", "verdict"),
    [("igneum", seed, "Yes") for seed in ("igneum-genesis", "census/3942", "census/1282")]
    + [("igneum-tempered", "a", "No")],
)
def test_the_tours_verdict_is_the_censuss(design, seed, verdict):
    design = ig.load_design(design)
    rows = ig.census([seed], ig.Dataset(closed_form=True), "cpu", design=design, state=True)
    counted = [name for name, count in census.Summary.of([rows]).weaknesses.items() if count]
    first, *others = tour.verdict(design.program(seed)).sentences
    assert first.startswith(f"{verdict}, {seed!r} has {len(counted) or 'none'} of")
    assert [text.split(":")[0].lower() for text in others if ":" in text] == counted


def test_a_slider_at_a_setting_with_no_program_shows_why_and_recovers():
    design = ig.IGNEUM.replace(name="<b>", accept=lambda program: program.loads_per_hash >= 64)
    load_weight, _, view = tour.levers("igneum-genesis", design).children
    before = view.value
    load_weight.value = 0
    assert "nothing to show at this setting" in view.value
    assert "Mhash/s" not in view.value
    assert "<b>" not in view.value
    load_weight.value = 25
    assert view.value == before


@pytest.mark.parametrize(("name", "size"), [("igneum", 4), ("igneum-tempered", 32), ("ethash", 128), ("kawpow", 256)])
def test_a_rate_and_its_limit_take_the_designs_own_reads(name, size):
    design = ig.load_design(name).replace(log2_words=14, cache_log2_words=10, item_rounds=2)
    with ig.open_device("cpu") as cpu:
        row = ig.measure(cpu, design.program(), design.dataset(), 0.005)
        limit = ReadLimit.of(cpu, design.program(), design.dataset(), 0.005)
    assert 1e3 * row["useful_gb_s"] / row["mhash_s"] / row["loads_per_hash"] == pytest.approx(size)
    assert [4 * width for width in limit.reads] == [64 if size == 32 else size]  # a processor fetches whole lines


SMALL_STUDIES = {
    "sweep": {"vary": "item_rounds: 1..2", "programs": 1},
    "shortcut": {"programs": 1, "cache_log2": 10, "item_rounds": 2},
    "miners": {"programs": 1},
    "statistics": {"programs": 1, "sample_log2": 16, "nonces_log2": 12, "controls": 1},
    "launch_shape": {"longest": 2},
    "tour": {},
}


@pytest.mark.parametrize(
    ("name", "notebook"),
    [
        ("ethash", "sweep"),
        ("ethash", "miners"),
        *(pytest.param("kawpow", name, marks=pytest.mark.thorough) for name in SMALL_STUDIES),
        *(pytest.param("fishhash", name, marks=pytest.mark.slow) for name in ("statistics", "tour")),
    ],
)
def test_each_study_takes_a_deployed_design(notebook, name, tmp_path):
    cell = f"import igneum_lab as ig\ndesign = ig.load_design({name!r}).replace(cache_log2_words=10, item_rounds=2)"
    timed = {} if notebook == "tour" else {"seconds": 0.005}
    done = run_notebook(notebook, tmp_path, cell, device="cpu", dataset_log2=14, **SMALL_STUDIES[notebook], **timed)
    said = [text for text in done.of_type("text/plain") if text.startswith("- ")]
    expected = {"miners": "Not measured: the sorting miner takes only", "tour": "weaknesses that the census counts"}
    assert expected.get(notebook, f"under {name!r}") in said[-1]


def test_the_miners_studies_on_a_stand_in_for_a_card(opencl, tmp_path, monkeypatch):
    monkeypatch.setattr(miners, "_is_gpu", lambda device: True)
    plan = miners._plan
    monkeypatch.setattr(miners, "_plan", lambda p, backend: plan(p, "cuda"))
    monkeypatch.setattr(miners, "opencl_twin", lambda device: ig.open_device("opencl"))
    monkeypatch.setattr(miners, "TWIN_MEMORY", 2**22)
    monkeypatch.setattr("igneum_lab.backends.gpu.sorting._PROCESSOR_MEMORY", 2**22)
    short = SPACED.replace(iterations=1, closed_form=True, levers={"gap": 7})
    sizes = {"programs": 1, "memory_gib": 1000, "other_dataset_log2": [], "seconds": 0.01}
    p = miners.Parameters(design=short, device="opencl", results_dir=tmp_path, **sizes)
    with p.start() as run:
        table = miners.comparisons(run, p)
    assert table["study"].tolist() == ["programs", "batch memory", "small L2", "OpenCL"]
    assert table["verified"].fillna("refused").tolist() == [True, "refused", True, True]
    assert len(miners.targets(table).dropna(subset=["ratio_low", "ratio_high"])) == 3
    text = repr(miners.answer(table))
    assert all(words in text for words in ("Not measured", "Under OpenCL", "4 MiB of L2", "load_weight is left out"))


def test_what_overlaps_on_a_gpu_gives_the_same_rows(opencl, tmp_path, monkeypatch):
    def tables():
        design = ig.IGNEUM.replace(iterations=1, log2_words=14, closed_form=True)
        shared = {"design": design, "device": "opencl", "results_dir": tmp_path}
        p = statistics.Parameters(programs=1, sample_log2=16, nonces_log2=12, **shared)
        with p.start() as run:
            tested = statistics.tests(run, p)[["test", "p"]]
        p = conformance.Parameters(fuzz=1, nonces_log2=12, **shared)
        with p.start() as run:
            return tested.values.tolist(), conformance.checks(run, p)[["check", "case", "passed"]].values.tolist()

    monkeypatch.setattr(conformance, "CHECKS", ("dataset", "fuzz"))
    monkeypatch.setattr(conformance, "_CHILD_BYTES", 0)
    found = {}
    for is_gpu in (False, True):
        monkeypatch.setattr(type(opencl), "is_gpu", property(lambda _, it=is_gpu: it, lambda *_: None), raising=False)
        found[is_gpu] = tables()
    assert found[True] == found[False]


def test_the_shortcut_over_sizes_that_are_no_powers_of_two():
    with ig.open_device("cpu") as cpu:
        tuned = shortcut_race(cpu, WIDE_PROGRAM, WIDE_DATASET, 0.005, line_reads=True)["tuned"]
    assert tuned["verified"]
    assert tuned["share_of_line_reads"] > 0
