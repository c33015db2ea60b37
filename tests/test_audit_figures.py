"""The audit's figures agree with its verdicts, and can be read."""

import itertools

import pytest
from support import published

from igneum_lab.present import plots


def shown_labels(axis):
    low, high = sorted(axis.get_view_interval())
    return [label for at, label in zip(axis.get_ticklocs(), axis.get_ticklabels()) if low <= at <= high]


@pytest.mark.parametrize(("design", "tied"), [("kawpow", True), ("progpow-0.9.3", False), ("ethash", False)])
def test_a_narrow_walk_that_passes_says_why(design, tied):
    [ax] = plots.audit.criterion(published("audit", run=f"h200-{design}"), "seed_width").axes
    whole, walk = (" ".join(label.get_text().split()) for label in ax.get_yticklabels())
    assert (whole, "passes at ≥ 64 bits" in walk) == ("to the hash", tied)


@pytest.mark.parametrize("design", ["kawpow", "ethash"])
def test_ranks_are_whole_and_no_numbers_collide(design):
    figure = plots.audit.overview(published("audit", run=f"h200-{design}"))
    figure.draw_without_rendering()
    for ax in figure.axes:
        labels = shown_labels(ax.xaxis)
        boxes = [label.get_window_extent() for label in labels]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes)), ax.get_title("left")
        if ax.get_xlabel().endswith("worst first"):
            assert labels
            assert all(label.get_text().replace(",", "").isdigit() for label in labels)
