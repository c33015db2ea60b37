"""Figures: tables in, a Figure out. There is a module for each notebook."""

from . import benchmarks, census, launch_shape, miners, shortcut, statistics, sweep, tour

__all__ = ["benchmarks", "census", "launch_shape", "miners", "shortcut", "statistics", "sweep", "tour"]
