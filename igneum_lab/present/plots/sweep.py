"""The lever sweep's figures."""

from typing import Any

import pandas as pd

from ...experiments.measuring import where
from ...experiments.sweep import DEFAULT_SETTING, LEVERS, effects
from .style import COLOURS, Figure, bars, legend, log_axis, panels, reference


def levers(table: pd.DataFrame) -> Figure:
    """Rate and verify cost against each lever: a dot for each program, and a line through their medians."""
    figure, axes = panels(f"What the levers do on {where(table)}", 2, 2, height=3.1, sharex="col", sharey="row")
    default = table[(table[LEVERS] == list(DEFAULT_SETTING)).all(axis=1)]
    measures = {"mhash_s": "hash rate, Mhash/s", "verify_ms": "CPU verify time, ms a warp"}
    for ax, (measure, lever, other) in zip(axes, [(m, *pair) for m in measures for pair in (LEVERS, LEVERS[::-1])]):
        groups, gap = table.groupby(other), max(1, table[lever].max() - table[lever].min()) / 70
        for index, (value, rows) in enumerate(groups):
            colour, nudge = COLOURS[index % len(COLOURS)], (index - (len(groups) - 1) / 2) * gap
            medians = rows.groupby(lever)[measure].median()
            ax.scatter(rows[lever] + nudge, rows[measure], s=12, color=colour, alpha=0.45, linewidths=0)
            ax.plot(medians.index + nudge, medians, "_-", color=colour, markersize=10, label=f"{other} {value}")
        reference(ax, default[measure].median(), "default generator")
        ax.set(
            xticks=sorted(table[lever].unique()),
            xlabel=f"{lever}, %" * (measure == "verify_ms"),
            ylabel=measures[measure] * (lever == LEVERS[0]),
        )
    for ax in axes[:2]:
        legend(ax)
    for ax in axes[::2]:
        log_axis(ax.yaxis)
    return figure


def trade_off(table: pd.DataFrame) -> Figure:
    """Each setting's rate against its verify cost, both as ratios to the default generator."""
    figure, [ax] = panels(f"Hash rate against verify cost on {where(table)}", height=4.4, width=8)
    for load_weight, rows in effects(table).groupby("load_weight"):
        errors: dict[str, Any] = {"xerr": bars(rows, "verify_ratio"), "yerr": bars(rows, "ratio")}
        ax.errorbar(
            rows["verify_ratio"], rows["ratio"], **errors, fmt="o-", elinewidth=0.6, label=f"load_weight {load_weight}"
        )
        for row in rows.dropna(subset="ratio").query("wide_share > 0").itertuples():
            point = row.verify_ratio, row.ratio
            ax.annotate(f"{row.wide_share:.0%} wide", point, xytext=(4, 4), textcoords="offset points", fontsize=8)
    reference(ax, 1, "default generator")
    reference(ax, 1, "", vertical=True)
    ax.set(xlabel="verify time ÷ the default's (95% interval over seeds)", ylabel="hash rate ÷ the default's")
    log_axis(ax.xaxis)
    log_axis(ax.yaxis)
    legend(ax)
    return figure
