"""The audit's evidence, with every design in each panel."""

from collections import defaultdict
from textwrap import fill, wrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...experiments.audit import completed
from .style import GREY, RED, Figure, blank, literal, log_axis, looks, panels

Charts = dict[str, dict[str, Any]]  # of one quantity, by design
_COLUMNS, _NAME_WIDTH = 3, 24
_FEW_RANKS = 8  # a logarithmic axis would mark places between them


def overview(table: pd.DataFrame) -> Figure:
    """Every criterion, in one figure."""
    table = completed(table)
    drawn = [(name, charts) for name, rows in table.groupby("criterion", sort=False) for charts in _gathered(rows)]
    if not drawn:
        return blank()
    figure, axes = panels("The evidence for each criterion", _COLUMNS, -(-len(drawn) // _COLUMNS), height=3, width=13)
    for ax, (name, charts) in zip(axes, drawn):
        _draw(ax, charts, _looks(table))
        ax.set_title(str(name), loc="left", fontsize="medium", fontweight="bold")
    for ax in axes[len(drawn) :]:
        ax.set_axis_off()
    return _with_legend(figure, table)


def criterion(table: pd.DataFrame, name: str) -> Figure | None:
    """One criterion, or None if no design has anything to draw for it."""
    table = completed(table)
    drawn = _gathered(table[table["criterion"] == name])
    if not drawn:
        return None
    lines = [sum(len(wrap(name, _NAME_WIDTH)) for name in _names(charts)) for charts in drawn]
    height = 0.75 + max(lines) * (0.11 + 0.035 * table["label"].nunique()) if all(lines) else 2.2
    figure, axes = panels("", len(drawn), height=max(height, 1.15), width=8.5)
    for ax, charts in zip(axes, drawn):
        _draw(ax, charts, _looks(table))
    return _with_legend(figure, table)


def _gathered(rows: pd.DataFrame) -> list[Charts]:
    """Each quantity's charts. The title of a predicted one says so."""
    by_title: dict[str, Charts] = defaultdict(dict)
    for row in rows.to_dict("records"):
        for chart in row["charts"]:
            title = chart["title"] + ", predicted" * (row["basis"] == "predicted")
            by_title[title][row["label"]] = chart | {"title": title, "x": _places(chart, row["threshold"])}
    return list(by_title.values())


def _places(chart: dict[str, Any], threshold: str) -> list[Any]:
    """A walk whose finish is tied may pass on the failing side of `seed_width`'s line, so its name says when."""
    *others, last = chart["x"]
    return [*others, f"{last} (passes at {threshold})" if "finish tied" in threshold else last]


def _looks(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Equal designs draw equal curves, so each line has wider gaps than the one under it."""
    styles = looks(table["label"]).items()
    return {
        name: look | {"linewidth": 2, "linestyle": (0, (3, 2.5 * n)) if n else "-"}
        for n, (name, look) in enumerate(styles)
    }


def _names(charts: Charts) -> list[str]:
    return list(dict.fromkeys(x for chart in charts.values() for x in chart["x"] if isinstance(x, str)))


def _draw(ax: Axes, charts: Charts, styles: dict[str, dict[str, Any]]) -> None:
    first, names = next(iter(charts.values())), _names(charts)
    for n, (label, chart) in enumerate(charts.items()):
        y, look = np.array(chart["y"], float), dict(styles[label])
        if names:
            places = [names.index(x) + 0.6 * ((n + 0.5) / len(charts) - 0.5) for x in chart["x"]]
            errors = abs(np.array([chart["low"], chart["high"]], float) - y) if chart["low"] else None
            look.update(linewidth=1, linestyle="")
            ax.errorbar(y, places, xerr=errors, **look)
        else:
            look.update(marker="" if len(y) > 1 else look["marker"])
            ax.plot(chart["x"], y, **look)
    if names:
        ax.set_yticks(range(len(names)), [fill(name, _NAME_WIDTH) for name in names], fontsize="small")
        ax.set(ylim=(len(names) - 0.5, -0.5))
    else:
        ax.set_xlabel(first["x_title"], fontsize="small")
        if first["x"][0] == 1:
            _rank_axis(ax, max(chart["x"][-1] for chart in charts.values()))
    values = ax.xaxis if names else ax.yaxis
    values.set_label_text(first["title"], fontsize="small", wrap=True)
    if first["limit"] is not None:
        _threshold(values, first)


def _rank_axis(ax: Axes, last: int) -> None:
    if last > _FEW_RANKS:
        log_axis(ax.xaxis)
    else:
        ax.set(xticks=range(1, last + 1), xlim=(0.5, last + 0.5))


def _threshold(axis: Any, chart: dict[str, Any]) -> None:
    """A line, with the failing side of it shaded."""
    ax, limit, upright = axis.axes, chart["limit"], axis.axis_name == "x"
    ax.update_datalim([(limit, limit)], updatex=upright, updatey=not upright)
    ax.autoscale_view()
    if chart["log"]:
        log_axis(axis)
    low, high = axis.get_view_interval()
    (ax.axvline if upright else ax.axhline)(limit, color=GREY, linestyle="--", linewidth=1)
    (ax.axvspan if upright else ax.axhspan)(limit, low if chart["at_least"] else high, color=RED, alpha=0.06, lw=0)
    ax.set(**{f"{axis.axis_name}lim": (low, high)})


def _with_legend(figure: Figure, table: pd.DataFrame) -> Figure:
    handles = [Line2D([], [], **look) for look in _looks(table).values()]
    handles.append(Line2D([], [], color=GREY, linestyle="--", linewidth=1))
    labels = [*(literal(label[:40]) for label in table["label"].unique()), "threshold"]
    figure.legend(handles, labels, loc="outside upper right", ncols=4, frameon=False, fontsize="small")
    return figure
