"""The headline figures of the docs are those of the published runs."""

import re
import runpy

import pytest
from support import ROOT, RUNS, published

import igneum_lab as ig
from igneum_lab.designs.loading import BUILT_IN
from igneum_lab.experiments import audit, census, miners, sweep
from igneum_lab.hardware.workloads import typical


def page(name):
    return " ".join((ROOT / name).read_text(encoding="utf-8").split())


def test_each_built_in_design_has_a_whole_audit_on_a_gpu():
    audits = ig.load_results(RUNS, "audit").query("on_gpu and verdict != 'not run'")
    counts = audits.groupby("design_digest")["criterion"].nunique().to_dict()
    assert counts == {ig.load_design(name).digest: len(audit.CRITERIA) for name in BUILT_IN}


def test_what_each_built_in_design_fails():
    failed = ig.load_results(RUNS, "audit").query("verdict == 'fails'").groupby("design")["criterion"].agg(set)
    text = (ROOT / "docs" / "audit.md").read_text(encoding="utf-8").partition("| Design | Fails |")[2]
    listed = {}
    for designs, criteria in reversed(re.findall(r"^\| (.*) \| (.*) \|$", text.partition("\n\n")[0], re.M)):
        names = [listed.get(name, {name}) for name in re.findall("`(.*?)`", criteria)]
        listed |= dict.fromkeys(re.findall("`(.*?)`", designs), set().union(*names))
    assert listed == {name: failed.get(name, set()) for name in BUILT_IN}


def test_the_spread_of_forged():
    [row] = published("audit", run="h200-igneum-forged").query("criterion == 'epoch_spread'").itertuples()
    assert (row.basis, row.seed) == ("measured", "held-out")
    assert f"the verdict is `{row.verdict}`" in page("docs/forged.md")
    assert f"differ by {row.value - 1:.1%}" in page("README.md")
    assert f"{row.value:.3f}× ({row.low:.3f}–{row.high:.3f})" in page("docs/forged.md")


def test_the_card_model_beside_the_measured_rivals():
    for row in published("rivals", "measured").itertuples():
        predicted = ig.predict_cards(typical(ig.load_design(row.design))).loc["H200", "direct_mhash_s"]
        assert f"| `{row.design}` | {predicted:.0f} | {predicted / row.mhash_s - 1:+.0%} |" in page("docs/hardware.md")


def test_the_sorting_gain():
    gain = miners.targets(published("miners").assign(published=False)).iloc[0]
    assert f"{gain.ratio:.2f}× ({gain.ratio_low:.2f}–{gain.ratio_high:.2f})" in page("docs/findings.md")


def test_power_rate_and_energy_agree():
    soak = published("soak")
    watts, rate, energy = map(
        float, re.search(r"(\d+) W at (\d+) Mhash/s, which is ([\d.]+) µJ", page("docs/findings.md")).groups()
    )
    assert (watts, rate) == pytest.approx((soak["watts"].mean(), soak["mhash_s"].mean()), rel=0.01)
    assert energy == pytest.approx(watts / rate, abs=0.005)


def test_the_levers():
    effects = sweep.effects(published("sweep")).set_index(["load_weight", "wide_frac"])
    rows = re.findall(r"\| (\d+) \| (\d+) \| \d+% \| ([\d.]+) \S+ \| ([\d.]+) ", page("docs/findings.md"))
    assert len(rows) == 5
    for load_weight, wide_frac, *ratios in rows:
        measured = effects.loc[(int(load_weight), int(wide_frac)), ["ratio", "verify_ratio"]].tolist()
        assert [*map(float, ratios)] == pytest.approx(measured, abs=0.006)


def test_the_shortcut():
    rows = published("shortcut", "penalties").query("not closed_form")
    for setting in ("tuned", "prototype's way"):
        least, most = rows[rows["setting"] == setting]["penalty"].agg(["min", "max"])
        assert f"| {least:.1f} to {most:.1f}× slower |" in page("docs/findings.md")


def test_the_tables_that_make_figures_writes():
    for path, text in runpy.run_path(ROOT / "docs" / "figures.py")["pages"]().items():
        assert text == path.read_text(encoding="utf-8"), "run `make figures`"
    for name in ig.load_results(RUNS, "benchmarks").dropna(subset="value")["benchmark"]:
        assert "baseline" in name or f"| {name} |" in page("docs/benchmarks.md")


def test_every_published_run_is_whole_and_listed():
    for path in RUNS.glob("*.jsonl"):
        assert ig.load_results(path, path.name.split(".")[0])["complete"].all(), path.name
        assert f"`{path.stem}`" in page("data/README.md")


def test_the_million():
    summary = census.Summary.from_row(published("census", "summary", "h200-million").iloc[0])
    assert f"| Have a biased output bit | {summary.totals['biased output']:.0f} |" in page("docs/findings.md")


def test_the_card_model_beside_the_census():
    error = census.with_predictions(published("census", "rates"))["error"].median()
    assert f"Its median is {error:.0%} too high" in page("docs/census.md")
