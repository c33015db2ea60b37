"""One look for every figure."""

import io
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from inspect import signature
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes

from ...design.dataset import size_text
from ...experiments.answers import measured
from ...experiments.pooling import SOURCE
from ...runs.tables import unpooled

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = BLUE, RED, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
GREY = "#666666"
MARKERS = "os^DvP*X<>ph"
MAX_NAMED = 26  # entries in one legend

Drawing = Callable[..., "Figure"]


class Figure(matplotlib.figure.Figure):
    """A figure that shows itself in Jupyter, and that pyplot does not keep alive."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def panels(
    title: str, columns: int = 1, rows: int = 1, *, height: float = 3.6, width: float = 0, **shared: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width or min(12, 3 + 3.8 * columns), height * rows + 0.3), layout="constrained")
    figure.suptitle(literal(title), x=0.01, ha="left", fontweight="bold", wrap=True)
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for ax in axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
        ax.set_axisbelow(True)
    return figure, axes


def needs(column: str, *, one_run: Sequence[str | None] = ()) -> Callable[[Drawing], Drawing]:
    """For a figure of a table: where no row has a value in `column`, say so in place of drawing.

    `one_run` names the stored table that each of its first arguments is, for a figure that would mislead if it drew
    several runs, devices or designs as one. Such rows are refused.
    """

    def decorate(draw: Drawing) -> Drawing:
        @wraps(draw)
        def guarded(*arguments: Any, **keywords: Any) -> Figure:
            given = signature(draw).bind(*arguments, **keywords).arguments
            given |= {name: unpooled(given[name], SOURCE, stored) for name, stored in zip(given, one_run)}
            return draw(**given) if len(measured(next(iter(given.values())), column)) else blank()

        return guarded

    return decorate


def blank() -> Figure:
    figure, [ax] = panels("There are no verified rows to draw", height=0.3)
    ax.set_axis_off()
    return figure


def colours(count: int) -> list[Any]:
    """Colours that never repeat. Many values take a ramp, which shows their order."""
    return list(COLOURS[:count] if count <= len(COLOURS) else colormaps["viridis"](np.linspace(0, 0.92, count)))


def looks(names: Iterable[str], markersize: float = 5) -> dict[str, dict[str, Any]]:
    """A colour, marker and label for each program. The same programs get the same looks in every figure."""
    distinct = list(dict.fromkeys(names))
    return {
        name: {"color": colour, "marker": MARKERS[n % len(MARKERS)], "markersize": markersize, "label": literal(name)}
        for n, (name, colour) in enumerate(zip(distinct, colours(len(distinct))))
    }


def literal(text: str) -> str:
    """Users' text as a label: no formulas, and escapes for what the default font lacks."""
    text = text if len(text) <= 160 else f"{text[:100]}...{text[-50:]}"
    return "".join(c if c.isprintable() and ord(c) < 0x500 else ascii(c)[1:-1] for c in text).replace("$", r"\$")


def reference(ax: Axes, value: float, label: str, *, vertical: bool = False) -> None:
    (ax.axvline if vertical else ax.axhline)(value, color=GREY, linestyle="--", linewidth=1, label=label)


def legend(ax: Axes, only: str = "", **settings: Any) -> None:
    """A legend above the panel, where it covers no data. The figure grows to make room."""
    handles, labels = ax.get_legend_handles_labels()
    if only:  # a neighbour's legend names the rest
        handles, labels = [handles[labels.index(only)]], [only]
    if not labels:
        return
    if len(labels) > MAX_NAMED:
        shown = np.linspace(0, len(labels) - 1, MAX_NAMED // 2).round().astype(int)
        settings["title"] = f"{settings.get('title', '')} ({len(shown)} of {len(labels)} are named)".strip()
        handles, labels = [handles[n] for n in shown], [labels[n] for n in shown]
    figure: Any = ax.figure
    room, entry = (
        figure.get_figwidth() / len({each.get_position().x0 for each in figure.axes}) - 0.7,
        0.55 + 0.068 * max(map(len, labels)),
    )  # inches
    columns = settings.get("ncols", int(np.clip(room / entry, 1, len(labels))))
    place: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "ncols": columns,
        "alignment": "left",
        "columnspacing": 1,
    }
    look: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small", "frameon": False, "borderaxespad": 0.2}
    ax.legend(handles, labels, **place | look | settings)
    figure.set_figheight(figure.get_figheight() + 0.16 * ((len(labels) - 1) // columns))


def bars(rows: Any, name: str) -> np.ndarray:
    """Error bars for a column, from its `_low` and `_high`."""
    return np.nan_to_num(np.abs([rows[name] - rows[f"{name}_low"], rows[f"{name}_high"] - rows[name]]).astype(float))


def frame(axis: Any, values: Any, reach: float = 2) -> None:
    """Keep an axis within `reach` times its positive values. The interval of two programs can span 1e-12 to 1e12."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    least, most = np.nanmin(values), np.nanmax(values)
    limits = np.clip(low, least / reach, least / 1.05), np.clip(high, most * 1.05, most * reach)
    axis.axes.set(**{f"{axis.axis_name}lim": limits})


def log_axis(axis: Any) -> None:
    """A logarithmic axis with plain numbers. Call it after drawing."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    crowded = 100 if axis.axis_name == "x" else 300  # numbers are wider than they are tall
    steps = (1,) if high > crowded * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps) if high > 1.8 * low else ticker.MaxNLocator(5))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_locator(ticker.NullLocator())


def byte_axis(ax: Axes, sizes: Iterable[float], label: str) -> None:
    powers = np.log2(list(sizes))
    first, last = int(np.floor(powers.min())), int(np.ceil(powers.max()))
    ticks = 2.0 ** np.arange(last, first - 1, -max(1, -(-(last - first) // 5)))
    ax.set_xscale("log", base=2)
    ax.set_xticks(ticks, [size_text(tick) for tick in ticks])
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_xlabel(label)
