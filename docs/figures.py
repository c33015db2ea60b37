"""Draws the figures of these pages, and writes their measured tables, from the published runs: `make figures`."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import igneum_lab as ig
from igneum_lab.experiments import battery, benchmarks, census
from igneum_lab.experiments.answers import number, where
from igneum_lab.present import plots

DOCS = Path(__file__).parent
RUNS = DOCS.parent / "data" / "runs"
RIVALS = {"igneum-forged": "`igneum-forged`", "ethash": "Ethash", "kawpow": "KawPoW", "fishhash": "FishHash"}
# A column of rivals.ipynb's table, with its heading and how it is written.
HEADLINES = {
    "mhash_s": ("Mhash/s on an H200", "{:.0f}"),
    "share_of_limit": ("That rate over what the card's bare reads allow", "{:.0%}"),
    "kit_ms": ("Milliseconds for a node to verify a share", "{:.1f}"),
    "gain": ("The best chip's gain over a card, **predicted**", "{:.1f}×"),
}
MEASURED = {name: HEADLINES[name] for name in ("mhash_s", "share_of_limit", "kit_ms")} | {
    "microjoules": ("The card's µJ a hash", "{:.2f}"),
    "precheck_us": ("Microseconds for the pre-check", "{:.1f}"),
    "node_mib": ("A node's memory, MiB", "{:.0f}"),
    "start_seconds": ("Seconds to open a day", "{:.1f}"),
}


def on_the_card(experiment: str, table: str) -> pd.DataFrame:
    """Every published CUDA row of the default design. A figure's title names the hardware of the rows that it gets."""
    rows = ig.load_results(RUNS, experiment, table).query("backend == 'cuda'")
    return rows[rows["design"].fillna("igneum") == "igneum"] if "design" in rows else rows


def fullest(experiment: str, table: str) -> pd.DataFrame:
    """The one run that has the most of those rows."""
    rows = on_the_card(experiment, table)
    return rows[rows["run_id"] == rows["run_id"].mode().iloc[0]]


def figures() -> Iterator[tuple[str, Figure]]:
    yield "levers", plots.sweep.levers(fullest("sweep", "rates"))
    yield "shapes", plots.launch_shape.shapes(fullest("launch_shape", "shapes"), fullest("launch_shape", "batches"))
    yield "roofline", plots.launch_shape.roofline(fullest("launch_shape", "roofline"))

    tests = on_the_card("statistics", "tests").drop_duplicates(["digest", "test"])
    tests = tests.drop(columns=["run_name", "run_id", "design"])  # the default programs beside a weak one
    yield "statistics", plots.statistics.streams(battery.judged(tests, "digest"))
    largest = on_the_card("census", "summary").sort_values("programs").iloc[-1]
    yield "census", plots.census.distributions(census.Summary.from_row(largest))
    yield "dataflow", plots.census.dataflow(ig.explain("census/3942"))
    yield "prediction", plots.census.prediction(census.with_predictions(fullest("census", "rates")))

    yield "shortcut", plots.shortcut.penalties(fullest("shortcut", "penalties"), fullest("shortcut", "curve"))
    yield "shortcut-levers", plots.shortcut.levers(fullest("shortcut", "levers"), verify_budget_ms=1)
    yield "miners", plots.miners.programs(fullest("miners", "comparisons"))
    yield "miners-settings", plots.miners.settings(fullest("miners", "comparisons"))

    trials = ig.load_results(RUNS / "search.zen5.jsonl", "search")
    yield "search-front", plots.search.front(trials)
    yield "search-safe", plots.search.safe_settings(trials)


def benchmark_tables() -> str:
    """A table for each machine, with each benchmark's latest figure, but for those beside another checkout."""
    rows = ig.load_results(RUNS, "benchmarks").dropna(subset="value")
    rows = rows[~rows["benchmark"].str.endswith("beside the baseline")]
    rows = rows.sort_values("group", key=lambda groups: groups.map([*benchmarks.GROUPS].index), kind="stable")
    lines = []
    for _, machine in rows.groupby(["backend", "device_model"]):
        lines += ["", f"| On {where(machine)} | Figure | Target | Measured | Against |", "|---|---|---|---|---|"]
        for row in machine.drop_duplicates("benchmark", keep="last").fillna({"limit": "", "target": ""}).itertuples():
            value = f"**{number(row.value)}**" if row.target and not row.met else number(row.value)
            spread = f" ({number(row.low)}–{number(row.high)})" if row.low < row.high else ""
            lines.append(
                f"| {row.benchmark} | {value}{spread} {row.unit} | {row.target} | {row.measured} | {row.limit} |"
            )
    return "\n".join([*lines, "", ""])


def rivals_table(columns: dict[str, tuple[str, str]], *, intervals: bool) -> str:
    rows = ig.load_results(RUNS, "rivals", "figures").set_index("design").loc[[*RIVALS]]
    audits = ig.load_results(RUNS, "audit")

    def cell(row: pd.Series, name: str, form: str) -> str:
        ends = [form.format(row[name + end]) for end in ("_low", "_high") if intervals and name + end in row]
        return form.format(row[name]) + (f" ({'–'.join(ends)})" if ends else "")

    def failures(digest: str) -> str:
        verdicts = audits[audits["design_digest"] == digest].set_index("criterion")["verdict"].sort_index()
        failed = ", ".join(f"`{name}`" for name in verdicts.index[verdicts == "fails"]) or "none"
        unsettled = verdicts[~verdicts.isin(["passes", "fails"])]
        return failed + "".join(f", but `{name}` is **{verdict}**" for name, verdict in unsettled.items())

    lines = [["", *RIVALS.values()], ["---"] * (1 + len(RIVALS))]
    for name, (title, form) in columns.items():
        lines.append([title, *(cell(row, name, form) for _, row in rows.iterrows())])
    lines.append(["Which of the audit's 16 criteria it fails", *map(failures, rows["design_digest"])])
    return "".join(["\n", *(f"| {' | '.join(line)} |\n" for line in lines), "\n"])


def pages() -> dict[Path, str]:
    """Each page that has measured tables, as it should be."""
    tables = {
        DOCS / "benchmarks.md": benchmark_tables(),
        DOCS / "forged.md": rivals_table(MEASURED, intervals=True),
        DOCS.parent / "README.md": rivals_table(HEADLINES, intervals=False),
    }
    written = {}
    for page, table in tables.items():
        before, _, after = re.split("<!-- (?:end of )?tables -->\n", page.read_text(encoding="utf-8"))
        written[page] = f"{before}<!-- tables -->\n{table}<!-- end of tables -->\n{after}"
    return written


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8", newline="\n")
    (DOCS / "figures").mkdir(exist_ok=True)
    for name, figure in figures():
        figure.savefig(DOCS / "figures" / f"{name}.png", dpi=90)
