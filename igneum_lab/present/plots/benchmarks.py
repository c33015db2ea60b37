"""The benchmarks' figure."""

import numpy as np
import pandas as pd

from ...experiments.measuring import where
from .style import BLUE, RED, Figure, legend, log_axis, panels, reference


def margins(table: pd.DataFrame) -> Figure:
    """How far each figure is on the right side of its target."""
    figure, [ax] = panels(f"Benchmarks on {where(table)}", width=9)
    for row in table.dropna(subset="met").itertuples():
        margin = np.array([row.value, row.low, row.high], float) / row.target_value
        margin = margin if row.target.startswith("≥") else 1 / margin
        label = f"{row.benchmark}: {row.value:,.{3 if row.value < 100 else 5}g} {row.unit}"
        ax.plot(margin[1:], [label] * 2, color=BLUE if row.met else RED)
        ax.plot(margin[0], label, "o", color=BLUE if row.met else RED)
    reference(ax, 1, "target", vertical=True)
    ax.set(xlabel="times better than the target")
    ax.invert_yaxis()
    log_axis(ax.xaxis)
    legend(ax)
    return figure
