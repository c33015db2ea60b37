"""Answers and figures, held to the tables that they come from."""

import re

import made_up
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CLOSED, published

import igneum_lab as ig
from igneum_lab.experiments import battery, census, conformance, launch_shape, miners, shortcut, statistics, sweep
from igneum_lab.present import plots


def said(answer):
    text = repr(answer)
    assert not re.search(r"\b(nan|inf|None)\b|(?<![\d,.])1 (programs|rows|runs|cases|fresh seeds)|\de[+-]\d", text), (
        text
    )
    return text


def test_the_sweep_leads_with_its_finding_however_many_settings_it_has():
    answer = sweep.answer(made_up.sweep(3, (10, 25, 40), range(0, 91, 9)))
    assert len(answer.sentences) == 5
    assert (
        "between 0.625× and 25× the design's own. It is highest at load_weight 10, wide_frac 90" in answer.sentences[0]
    )
    assert "load_weight from 10 to 40, at wide_frac 0, takes the hash rate to 0.25× (0.25 to 0.25; lower)" in said(
        answer
    )
    assert "runs 3 programs at 333.3 to 400 Mhash/s" in said(answer)


def test_a_sweep_of_one_program_and_selections_from_it():
    table = made_up.sweep(1, (0, 25), (0, 100))
    assert "runs 1 program at 400 Mhash/s" in said(sweep.answer(table))
    assert "An interval needs two programs" in said(sweep.answer(table))
    assert "In these rows" in said(sweep.answer(table.query("wide_frac == 100")))
    table.loc[1, ["mhash_s", "verified"]] = np.nan, False
    assert "Left out: 1 of 4 rows" in said(sweep.answer(table))


def test_launch_shape_speaks_for_each_program_and_knows_wide_reads():
    text = said(launch_shape.answer(*made_up.launch_shape([(25, 0), (25, 100), (0, 0)])))
    assert re.findall(r"'(seed/\d)[^']*' at (\d+)% of", text) == [("seed/0", "100"), ("seed/1", "100")]
    assert "'seed/2, load_weight 0, wide_frac 0' at 9,000 Mhash/s. With no loads, reads set no limit" in text
    assert "group 1024 runs at 0.5 to 1× over 3 programs: lower for 2 and flat for 1" in text
    assert "Flat, within ±2% of the default: group 32." in text
    assert "9 programs at 100% of" in said(launch_shape.answer(*made_up.launch_shape([(25, 50)] * 9)))


def test_a_gap_closes_only_if_it_does_for_every_program():
    studies = {("programs", 0): [1.4], ("wide_frac", 50): [1.30, 0.72], ("wide_frac", 100): [0.63, 0.67]}
    text = said(miners.answer(made_up.miners(studies)))
    assert "The gap closes at wide_frac 100, for" in text
    assert "wide_frac 50: 0.72 to 1.3×" in text
    assert "At wide_frac 50 it depends on the program" in text
    assert "1.4× (1.39 to 1.41; higher) the direct kernel, for the one program" in text


@pytest.mark.parametrize(
    ("ratios", "words"), [((0.7, 1.1, 1.3), "from a batch of 2 GiB"), ((0.7, 1.1, 0.9), "only in 2"), ((0.7,), "at no")]
)
def test_where_sorting_wins(ratios, words):
    table = made_up.miners({("batch memory", 2**k): [ratio] for k, ratio in enumerate(ratios)})
    assert f"Sorting wins {words}" in said(miners.answer(table))


def test_the_shortcut_keeps_its_intervals_and_warns_of_a_cheater_that_saves_nothing():
    text = said(shortcut.answer(*made_up.shortcut(2), 0.2))
    assert "(tuned) takes 7× (6.93 to 7.07) to 7.7× (7.62 to 7.78) the time" in text
    assert "verify budget is at cache_log2_words 18: 4.5× (4.46 to 4.54) to" in text
    assert "at 1 of the curve's 10 points" in text
    assert "no shortcut" not in text
    text = said(shortcut.answer(*made_up.shortcut(1, dataset_log2=20), 0.01))
    assert "more memory than the honest miner, 256 MiB against 4 MiB" in text
    assert "No setting verifies within 0.01 ms" in text


def test_a_program_with_no_levers_keeps_its_verdict():
    rows = [made_up.program(0) | {"p": 0.5}, {"seed": "seed/0", "digest": "edited", "p": 1e-9}]
    tests = battery.judged(made_up.table(rows).assign(test="bits", worst="bit 3"), ["digest", "load_weight"])
    assert tests["p_corrected"].tolist() == [0.5, 1e-9]
    text = said(statistics.answer(tests, pd.DataFrame()))
    assert "reject 1 of 2 programs" in text
    assert "'seed/0' FAILS: bits (bit 3)" in text


@pytest.mark.parametrize("levers", [{}, {"load_weight": 0}, {"wide_frac": 100}])
def test_a_census_of_one_program_whose_rule_accepts_nothing(levers):
    rows = ig.census(["census/0"], CLOSED, "cpu", nonces=256, **levers)
    summary = census.Summary.of([rows])
    assert len(summary.worst_by("recheck_z")) == rows["recheck_z"].count() == 0
    text = said(census.answer(summary, pd.DataFrame(), rows.assign(accepted=False, check_ms=1.0)))
    assert f"Over 1 program, a hash reads {rows['distinct_loads'][0]:.0f} distinct words" in text
    assert "rejects 100.0% of 1 fresh seed," in text


def test_measured_rates_are_not_scaled_for_drift():
    rows = ig.census([f"census/{n}" for n in range(4)], CLOSED, "cpu", nonces=256)
    timed = rows.assign(role=["fit", "test"] * 2, mhash_s=[1, 2, 4, 8], reads_s=[1, 2, 4, 8], **made_up.MACHINE)
    text = said(census.answer(census.Summary.of([rows]), census.with_predictions(timed), pd.DataFrame()))
    assert "Measured rates run from 1 to 8 Mhash/s" in text
    assert "best of 2 seeds, with drift taken out, gains 1.00×" in text


@pytest.mark.parametrize("empty", [pd.DataFrame(), made_up.launch_shape([(25, 0)])[0][:0]])
def test_an_empty_selection(empty):
    answers = [
        sweep.answer(empty),
        miners.answer(empty),
        launch_shape.answer(*[empty] * 4),
        shortcut.answer(empty, empty, empty, 1),
        statistics.answer(empty, empty),
        conformance.answer(empty, empty),
        census.answer(census.Summary.of([]), empty, empty),
    ]
    assert {repr(answer) for answer in answers} == {"- There are no verified rows to answer from."}
    for draw in (plots.sweep.levers, plots.miners.programs, plots.statistics.streams, plots.launch_shape.lengths):
        assert not draw(empty).axes[0].has_data()


def test_two_programs_do_not_stretch_the_trade_off():
    table = made_up.sweep(2, noise=1)
    ratios, [ax] = sweep.effects(table), plots.sweep.trade_off(table).axes
    assert ratios["ratio_high"].max() > 1e6
    assert ratios["ratio"].max() < ax.get_ylim()[1] <= 2 * ratios["ratio"].max()


def test_eleven_values_have_their_own_colours_and_a_legend_clear_of_the_data():
    figure = plots.sweep.levers(made_up.sweep(2, wide_fracs=range(0, 101, 10)))
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    assert len({str(line.get_color()) for line in legend.get_lines()}) == 12
    assert not any(legend.get_window_extent().overlaps(ax.get_window_extent()) for ax in figure.axes)


def test_launch_shape_names_its_programs_in_the_same_colours():
    shapes, batches, roofline, lengths = made_up.launch_shape([(25, 0), (10, 0), (40, 50)])
    figures = plots.launch_shape
    found = [
        {
            bars.get_label(): bars[0].get_color()
            for ax in figure.axes
            for bars in ax.containers
            if "seed" in bars.get_label()
        }
        for figure in (figures.shapes(shapes, batches), figures.roofline(roofline), figures.lengths(lengths))
    ]
    assert len(set(found[0].values())) == 3
    assert found[0] == found[1] == found[2]


OTHER_SOURCES = [{"device_model": "Other"}, {"backend": "opencl"}, {"design": "mine"}, {"run_id": "run-2"}]


def with_another(table, other, **changes):
    table = table.assign(design="igneum", run_id="run-1")
    return pd.concat([table, table.assign(**other, **changes)], ignore_index=True)


@pytest.mark.parametrize("other", OTHER_SOURCES)
def test_no_ratio_spans_two_devices_designs_or_runs(other):
    table = made_up.sweep(3)
    pooled = with_another(table, other, mhash_s=1000 * table["mhash_s"]).drop(index=len(table))
    effects = sweep.effects(pooled)
    assert effects["ratio"].tolist() == pytest.approx(2 * sweep.effects(table)["ratio"].tolist(), rel=0.2)
    assert effects[[*other]].nunique().tolist() == [2]
    assert said(sweep.answer(pooled)).count("At the design's own setting") == 2

    sorting = with_another(made_up.miners({("programs", 0): [1.5, 1.5]}), other, ratio=0.5)
    assert miners.targets(sorting)["ratio"].tolist() == pytest.approx([1.5, 0.5])
    assert re.findall(r"sorting runs at (\S+)×", said(miners.answer(table=sorting))) == ["1.5", "0.5"]
    with pytest.raises(ValueError, match="are not pooled"):
        plots.miners.settings(sorting)


def test_each_study_answers_for_one_device_at_a_time_and_draws_no_mixture():
    cheats = [with_another(table, OTHER_SOURCES[0]) for table in made_up.shortcut(2)]
    shapes = [with_another(table, OTHER_SOURCES[0]) for table in made_up.launch_shape([(25, 0)])]
    assert said(shortcut.answer(*cheats, 1)).count("(tuned) takes 7× (6.93 to 7.07) to 7.7× (7.62 to 7.78)") == 2
    assert said(launch_shape.answer(*shapes)).count("hashes 'seed/0' at 100%") == 2
    for draw, tables in (plots.shortcut.penalties, cheats[:2]), (plots.launch_shape.roofline, shapes[2:3]):
        with pytest.raises(ValueError, match="differ in device_model"):
            draw(*tables)


@given(st.text(st.characters(exclude_categories=["Cn", "Cs"])))
def test_a_template_keeps_a_users_text_as_typed(text):
    table = made_up.miners({("programs", 0): [1.4]}).assign(refused=f"[{text}]")
    assert miners.answer(table).sentences[-1] == f"Not measured: [{text}]."


@pytest.mark.parametrize(
    ("study", "tables"), [(sweep, 1), (shortcut, 3), (miners, 1), (launch_shape, 4), (statistics, 2)]
)
def test_a_loaded_run_answers_from_all_its_tables_at_once(study, tables):
    rows = published(study.Parameters.experiment)
    assert "H200" in said(study.answer(*[rows] * tables, *[1] * (study is shortcut)))
