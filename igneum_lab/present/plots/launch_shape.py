"""The launch-shape experiment's figures. Each program has a series of its own."""

import numpy as np
import pandas as pd

from ...backends.timing import FLAT
from ...experiments.measuring import where
from .style import BLUE, GREEN, GREY, RED, Figure, bars, byte_axis, legend, log_axis, panels, reference


def shapes(table: pd.DataFrame, batches: pd.DataFrame) -> Figure:
    figure, (left, right) = panels(f"Launch shapes on {where(table)}", 2)
    for _, rows in table.dropna(subset="ratio").groupby("digest"):
        left.errorbar(rows["ratio"], rows["setting"], xerr=bars(rows, "ratio"), fmt="o")
    left.axvspan(1 - FLAT, 1 + FLAT, color=GREY, alpha=0.15, label="flat: within ±2%")
    left.set(xlabel="hash rate ÷ the default's (95% interval)")
    left.invert_yaxis()
    for _, rows in batches.groupby("digest"):
        right.errorbar(rows["batch"], rows["mhash_s"], yerr=bars(rows, "mhash_s"), fmt="o-")
    reference(right, batches["mhash_s"].max(), "best")
    right.set_xscale("log", base=2)
    right.set(xlabel="nonces in a launch", ylabel="hash rate, Mhash/s", ylim=(0, None))
    legend(left)
    legend(right)
    return figure


def roofline(table: pd.DataFrame) -> Figure:
    figure, [ax] = panels(f"The roofline of {where(table)}", height=4, width=8)
    limits = table.groupby("bytes").median(numeric_only=True)
    for name, label, colour in (("word", "random 4-byte reads", BLUE), ("row", "coalesced 128-byte reads", GREEN)):
        reads = f"{name}_reads_s"
        ax.errorbar(
            limits.index, limits[reads] / 1e9, yerr=bars(limits, reads) / 1e9, fmt="-", color=colour, label=label
        )
    errors = bars(table, "mhash_s") * table["distinct_loads"].to_numpy() / 1e3
    ax.errorbar(
        table["bytes"], table["hash_reads_s"] / 1e9, yerr=errors, fmt="o", color=RED, label="hash rate × distinct loads"
    )
    byte_axis(ax, table["bytes"], "footprint")
    ax.set(ylabel="G reads/s")
    log_axis(ax.yaxis)
    legend(ax)
    return figure


def lengths(table: pd.DataFrame) -> Figure:
    figure, (left, right) = panels(f"Program length on {where(table)}", 2)
    for _, rows in table.groupby(["seed", "load_weight", "wide_frac"]):
        left.plot(rows["instruction_count"], rows["compile_ms"], "o-")
        right.errorbar(rows["instruction_count"], rows["mhash_s"], yerr=bars(rows, "mhash_s"), fmt="o-")
    counts, first = np.unique(table["instruction_count"]), table.iloc[0]
    inverse = first["mhash_s"] * first["instruction_count"] / counts
    right.plot(counts, inverse, "--", color=GREY, linewidth=1, label="in inverse proportion")
    left.set(xlabel="instructions", ylabel="cold compile, ms")
    right.set(xlabel="instructions", ylabel="hash rate, Mhash/s")
    if table["compile_ms"].min() > 0:
        log_axis(left.yaxis)
    else:
        left.set(ylim=(0, 1), title="cpu interprets, so it compiles nothing")
    for axis in (left.xaxis, right.xaxis, right.yaxis):
        log_axis(axis)
    legend(right)
    return figure
