"""A census's hash rates: their prediction, and what picking among seeds gains."""

import numpy as np
import pandas as pd

from ...runs.tables import SAME_MACHINE, unpooled
from ..measuring import picking_gain

ALIKE = (*SAME_MACHINE, "design_digest", "dataset_log2", "closed_form")  # of programs that may be compared


def with_predictions(table: pd.DataFrame) -> pd.DataFrame:
    """Add each row's prediction and its `error`: the card model's, or else from a fit to the rows whose role is "fit".

    A shared processor's speed drifts, so each rate is first scaled by the bare reads that were timed in turn with it.
    """
    table = unpooled(table, ALIKE, "rates")
    drift = (table["reads_s"] / table["reads_s"].median()).fillna(1) if "reads_s" in table else 1
    table = table.assign(steady_mhash_s=table["mhash_s"] / drift)
    if "card_mhash_s" in table and table["card_mhash_s"].notna().all():
        error = table["card_mhash_s"] / table["steady_mhash_s"] - 1
        return table.assign(role="test", predicted_mhash_s=table["card_mhash_s"], model="the card model", error=error)
    fit = table[(table["role"] == "fit") & table["verified"]]
    if fit.empty:
        return table.assign(predicted_mhash_s=np.nan, model="a fit", error=np.nan)
    from scipy.optimize import nnls  # slow to import

    weights, _ = nnls(_costs(fit) * fit[["steady_mhash_s"]].to_numpy(), np.ones(len(fit)))
    times = _costs(table) @ weights
    predicted = 1 / np.where(times > 0, times, np.nan)  # a fit to very few rows can leave a program no cost
    return table.assign(predicted_mhash_s=predicted, model="a fit", error=predicted / table["steady_mhash_s"] - 1)


def _costs(figures: pd.DataFrame) -> np.ndarray:
    """What a hash may spend time on: a fixed part, reads that miss the caches, wide reads, cancelled reads, repeats."""
    cold = (figures["needed_loads"] - figures["needed_wide_loads"]) * (1 - figures["hot_share"])
    cancelled = figures["loads_per_hash"] - figures["repeated_loads"] - figures["needed_loads"]
    return np.column_stack(
        [np.ones(len(figures)), cold, figures["needed_wide_loads"], cancelled, figures["repeated_loads"]]
    )


def best_of(rates: pd.DataFrame) -> pd.DataFrame:
    """What picking the best of N seeds gains over taking one, from the rates with drift taken out."""
    steady = rates["steady_mhash_s"].dropna().to_numpy()
    choices = [n for n in (1, 2, 4, 8, 16, 32, 64) if n <= max(1, len(steady) // 2)]
    return pd.DataFrame({"seeds": choices, "gain": [picking_gain(steady, n) for n in choices]})
