"""The search: its space, its front, and its run."""

import importlib.util

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import need, published

import igneum_lab as ig
from igneum_lab.experiments import search, sweep
from igneum_lab.experiments.search import space
from igneum_lab.experiments.variants import read_axes
from igneum_lab.present import plots

TINY = ig.load_design("igneum-tempered").replace(
    name="tiny", loads=2, gap=3, iterations=2, registers=8, log2_words=12, cache_log2_words=10, item_rounds=2
)
AXES = {"a": tuple(range(16)), "b": (8, 16, 32), "c": (0.5, 1.5)}


def parameters(folder, **changes):
    thresholds = folder / "lenient.toml"
    thresholds.write_text("shortcut = 0\nsorting = 100\nverify_time = 1000\n")
    usual = {"design": TINY, "space": "loads: 0..3; item_rounds: 1..4", "require": "distinct_loads >= 4", "trials": 10}
    usual["criteria"] = "line_fold"
    where = {"device": "cpu", "results_dir": folder, "run_name": "first", "thresholds": thresholds}
    return search.Parameters(**usual | where | {"finalists": 1} | changes)


@pytest.mark.parametrize(
    "typed",
    [
        "gap: 1..3; registers: 8, 16",
        "gap=1 to 3, registers=[8,16]",
        ["gap: 1...3", "registers: 16 8"],
        {"gap": "1..3", "registers": [8, 16]},
        {"gap": ["1..2", 3], "registers": range(8, 17, 8)},
    ],
)
def test_a_space_as_people_type_it(typed):
    assert read_axes(typed) == {"gap": (1, 2, 3), "registers": (8, 16)}
    assert sweep.Parameters(design=TINY, vary=typed).vary == read_axes(typed)


def test_long_and_fractional_ranges_are_taken_in_even_steps():
    long, fine = read_axes("a: 0..100000; b: 0.0..1").values()
    assert (len(long), long[-1], len(fine), fine[16]) == (128, 100_000, 33, 0.5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"space": "gapp: 1..3"}, "space: gapp .* Did you mean gap"),
        ({"space": "gap: 9..3"}, "lower end"),
        ({"require": "shortcat >= 15"}, "Did you mean shortcut"),
        ({"require": "shortcut is high"}, "must look like"),
        ({"design": TINY.replace(generator=lambda draw, chip=1: []), "space": "chip: 1, 2"}, "Rename the lever"),
    ],
)
def test_bad_parameters_name_their_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        parameters(tmp_path, **changes)


def test_the_usual_space_has_only_levers_that_the_design_has():
    assert {"gap", "registers", "line_words"} <= set(search.Parameters().space)
    assert set(search.Parameters(design="igneum").space) & {"gap", "line_words", "load_weight"} == {"load_weight"}


def test_the_sample_is_even_and_repeats_nothing():
    sample = pd.DataFrame(space.evenly(AXES, 32, [1], {"a": 99, "b": 8, "c": 0.5}))
    assert not sample.duplicated().any()
    assert sample["a"].value_counts().between(1, 3).sum() == 16  # which a random sample all but never is
    assert len(space.evenly(AXES, 1000, [1], sample.iloc[0].to_dict())) == 96


def test_near_settings_are_new_and_close_until_none_is_left():
    centre = {"a": 8, "b": 16, "c": 0.5}
    close = space.near(AXES, [centre], [centre], 4, [1])
    assert len(close) == 4
    assert all(setting != centre and abs(setting["a"] - 8) <= 2 for setting in close)
    assert space.near({"a": (1, 2)}, [{"a": 1}], [{"a": 1}], 5, [1]) == [{"a": 2}]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=12))
def test_the_front_is_what_nothing_beats(rows):
    expected = [not any(o != row and all(x <= y for x, y in zip(o, row)) for o in rows) for row in rows]
    assert space.unbeaten(np.array(rows)).tolist() == expected


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    p = parameters(tmp_path_factory.mktemp("search"))
    with p.start() as run:
        table = search.trials(run, p)
        return p, run, table, search.finalists(run, p, table)


def test_a_search_stores_every_trial_resumes_and_hands_its_trials_on(searched):
    p, run, table, best = searched
    tmp_path = run.path.parent
    assert len(table) == len(table.drop_duplicates(list(p.space))) == 10
    assert table["error"].notna().tolist() == (table["loads"] == 0).tolist()
    assert table["error"].str.contains("loads must be").any()
    assert table["safe"].tolist() == (table["loads"] >= 2).tolist()
    assert table["front"].any()
    assert not (table["front"] & ~table["safe"]).any()
    assert best[["given", "basis", "binding"]].values.tolist() == [[True, "predicted", 320], [False, "predicted", 320]]
    stored = ig.load_results(tmp_path, "search")["table"].value_counts().to_dict()
    assert stored == {"even": 6, "near 1": 2, "near 2": 2, "finalists": 2}

    words = repr(search.answer(table, best, p))
    assert all(part in words for part in ("of 10 trials are safe", "could not be run", "No GPU measured these"))
    assert "The finalists were measured on" in repr(search.answer(table, best.assign(mhash_s=1.0), p))
    assert len(search.summary(table, p)) == table["front"].sum()
    assert len(plots.search.front(table).axes) == 3
    assert plots.search.safe_settings(table, p.space).axes[0].get_yticklabels()[-1].get_text() == "all: safe"

    for again in (p, parameters(tmp_path, run_name="second", trials_from=run.path)):
        with again.start() as later:
            times = search.trials(later, again)["verify_time"]
        assert times.equals(table["verify_time"])  # which a trial that ran again would not repeat


def test_trials_that_were_judged_otherwise_are_refused(searched, tmp_path):
    (tmp_path / "strict.toml").write_text("shortcut = 100")
    for changes, cause in [
        ({"design": TINY.replace(gap=5)}, "another design"),
        ({"space": "loads: 1, 2"}, "outside this space"),
        ({"thresholds": tmp_path / "strict.toml"}, "other thresholds"),
        ({"seed": "other"}, "another seed"),
    ]:
        with pytest.raises(ValueError, match=cause):
            search.stored_trials(parameters(tmp_path, trials_from=searched[1].path, **changes))


def test_an_edit_to_the_rule_that_changes_no_program_is_refused(tmp_path):
    old, new = (TINY.replace(accept=lambda program, shunned=seed: program.seed != shunned) for seed in "ab")
    p = parameters(tmp_path, design=old, space="loads: 0")
    with p.start() as run:
        search.trials(run, p)
    with pytest.raises(ValueError, match="its rule differ"):
        search.stored_trials(parameters(tmp_path, design=new, space="loads: 0", trials_from=run.path))


def test_a_loaded_search_gives_the_same_answer_and_figures(searched):
    p, run, table, best = searched
    rows = ig.load_results(run.path, "search")
    assert repr(search.answer(rows)) == repr(search.answer(rows, rows, p)) == repr(search.answer(table, best, p))
    assert search.summary(rows)["design"].tolist() == search.summary(table, p)["design"].tolist()
    assert plots.search.front(rows).axes[0].has_data()
    assert plots.search.safe_settings(rows).axes[0].has_data()
    with pytest.raises(ValueError, match="not pooled"):
        search.answer(pd.concat([rows, rows.assign(run_id="other")]))


def test_the_published_search_answers():
    rows = published("search", run="zen5")
    assert "trials are safe" in repr(search.answer(rows))


def test_a_trial_becomes_a_design(searched):
    p, _, table, _ = searched
    ran = table.dropna(subset="design")
    assert ran["design"].is_unique
    for number, row in ran.iterrows():
        assert search.pick(table, p, number).digest == row["design_digest"]
        assert search.pick(table, p, row["design"]).name == row["design"]
    assert ig.audit(search.pick(table, p, name="mine"), "cpu", "locality", programs=2)["value"].notna().all()
    with pytest.raises(ValueError, match="no trial 99"):
        search.pick(table, p, 99)


def test_a_paged_designs_levers_are_searched(tmp_path):
    design = ig.load_design("kawpow").replace(log2_words=14, cache_log2_words=10, item_rounds=2, iterations=2)
    assert search.Parameters(design=design).space["maths"] == (9, 13, 18, 27, 36)
    p = parameters(tmp_path, design=design, space="maths: 4, 40", criteria="", require="no_worse >= 0")
    with p.start() as run:
        table = search.trials(run, p)
    assert table["error"].isna().all()
    assert table["arithmetic_load"][0] < table["arithmetic_load"][1]


def test_a_flawed_design_has_no_safe_trial_and_says_so(tmp_path):
    p = parameters(
        tmp_path, design=TINY.replace(line_fold=lambda d, line: d + sum(line)), space="gap: 2, 3", finalists=0
    )
    with p.start() as run:
        table = search.trials(run, p)
    words = repr(search.answer(table))
    assert table["failed"].tolist() == ["line_fold"] * 2
    assert "None of 2 trials is safe" in words


@pytest.mark.thorough
def test_a_design_from_a_file_is_searched_on_dask(tmp_path):
    need(importlib.util.find_spec("distributed"), "Dask")
    (tmp_path / "designs.py").write_text(
        "import igneum_lab as ig\n"
        "def generator(draw, count=2):\n"
        "    return [ig.Instruction('load', (n + 1) % 8, n % 8) for n in range(count)]\n"
        "mine = ig.IGNEUM.replace(generator=generator, closed_form=True, log2_words=12)\n"
    )
    p = parameters(tmp_path, design=f"{tmp_path / 'designs.py'}:mine", space="count: 8, 16", scheduler="local")
    with p.start() as run:
        assert sorted(search.trials(run, p)["distinct_loads"]) == [64, 128]


def test_a_gpu_races_the_finalists_as_the_audit_does(tmp_path, cuda):
    p = parameters(tmp_path, design=TINY.replace(log2_words=20))
    row = search.judging.trial(cuda, {}, p.terms(), given=True)
    assert row["verified"]
    assert row["basis"] == "predicted" or row["shortcut"] != row["predicted_shortcut"]
    assert row["share_of_limit"] > 0


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"trials": 0, "space": "load_weight: 10, 20"}, "load_weight changes no program"),
        ({"space": "registers: 5, 6"}, "2 trials could not be run"),
    ],
)
@pytest.mark.parametrize("judged", [0, pytest.param(1, marks=pytest.mark.thorough)], ids=["trials", "finalists"])
def test_a_search_with_no_figures_still_answers(tmp_path, changes, said, judged):
    p = parameters(tmp_path, **changes)
    with p.start() as run:
        table = search.trials(run, p)
        best = search.finalists(run, p, table) if judged else table
    assert said in repr(search.answer(table, best, p))
    assert (len(search.summary(table, p)), len(search.summary(best, p))) == (0, judged)
    assert not plots.search.front(table).axes[0].has_data()
    assert plots.search.safe_settings(table, p.space).axes[0].has_data() == bool(len(table))
