"""The card model's test: predict, then measure, designs that played no part in its fit."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ..backends.device import Device
from ..backends.protocol import DeviceError, Shortcut
from ..design.dataset import Dataset
from ..design.program import Program
from ..designs.bound import BOUND
from ..designs.igneum import IGNEUM
from ..designs.loading import load_design
from ..hardware.cards import card_named, predict_rates
from ..hardware.facts import Facts
from ..hardware.workloads import typical_program, workload
from ..runs.parameters import SharedParameters
from ..runs.runner import Run
from .answers import paragraph
from .measuring import compile_ahead, race_compiled

FAMILIES = ("ethash", "kawpow", "fishhash")
FAMILY_SIZES = {"log2_words": 30, "cache_log2_words": 18}  # no direct kernel reads the cache, so it may be small
SAMPLES = 3
BATCH_GIB = 12  # for the sorting miner: a launch stays short, and the model was not fitted at this size
WANTED = {"direct": 0.05, "sorted": 0.15}  # median errors

_ARITHMETIC = {"add": 20, "xor": 15, "mad": 15, "shfl": 10, "rotl": 10, "sub": 10}
_OWN_OP = {"andn": lambda d, a, b, imm: d + (a & ~b ^ imm)}

# The fit saw only Igneum's own ops and registers, with 8 iterations. Each level of the sorting miner is a compile, so
# it runs on the first SORTED designs, which are short.
SORTED = 5
HELD_OUT = [
    IGNEUM.replace(name="3 iterations, 512 MiB", iterations=3, load_weight=35, log2_words=27),
    IGNEUM.replace(name="16 registers", registers=16, iterations=4),
    BOUND.replace(name="bound, 4 iterations", iterations=4),
    IGNEUM.replace(
        name="an op of its own, 2 GiB",
        ops=_OWN_OP,
        weights=_ARITHMETIC | {"load": 12, "andn": 8},
        instruction_count=96,
        iterations=4,
        log2_words=29,
    ),
    IGNEUM.replace(name="16-word lines", weights=_ARITHMETIC | {"lload": 20}, line_words=16, iterations=3),
    IGNEUM.replace(name="some wide, 4 item rounds", wide_frac=35, iterations=4, item_rounds=4),
    IGNEUM.replace(
        name="8-word lines and words", weights=_ARITHMETIC | {"lload": 10, "load": 10}, line_words=8, iterations=6
    ),
    IGNEUM.replace(name="few loads, 128 MiB", load_weight=6, instruction_count=160, iterations=5, log2_words=25),
]


def measure(run: Run, p: SharedParameters, facts: Facts, designs: int, seconds: float = 0) -> pd.DataFrame:
    """A row for each design and miner, with its predicted and measured rates. If there is no test, one row says why."""
    model = run.machine["device_model"]
    card = card_named(model, facts, run.ask(lambda device: device.memory_bytes))
    if card is None or not designs:
        why = f"{model} is not one of the listed cards" if designs else "tested_designs is 0"
        return run.record("card_test", {"not_run": why})
    facts = facts.changed({"sorting.batch_gib": BATCH_GIB})
    points: list[dict[str, Any]] = []
    orders = []
    families = [load_design(name).replace(**FAMILY_SIZES) for name in FAMILIES]
    for place, design in enumerate([*HELD_OUT[:designs], *families]):
        program, dataset = typical_program(design, p.seed), design.dataset(p.day)
        work = workload(program, dataset, sorting=place < min(designs, SORTED))
        rates = predict_rates(replace(work, chain_lines=1), card, facts)  # the raced shortcut keeps the whole cache
        predicted = {name: rate for name, rate in rates.items() if rate and (place < designs or name == "direct")}
        orders += [(program, dataset, _options(name)) for name in predicted]
        points.append(
            {"card": card, "program": program, "dataset": dataset, "predicted": predicted, "seconds": seconds}
        )
    compile_ahead(run, p, orders)
    return run.sweep(_measure, points, "card_test")


def _options(miner: str) -> dict[str, Any]:
    if miner == "sorted":
        return {"strategy": "sorted", "memory": BATCH_GIB * 2**30}
    return {"strategy": "merged", "shortcut": Shortcut()} if miner == "shortcut" else {}


def _measure(
    device: Device, card: str, program: Program, dataset: Dataset, predicted: dict[str, float], seconds: float
) -> list[dict[str, Any]]:
    miners, refusals = {}, []
    for name in predicted:
        try:
            miners[name] = device.compile(program, dataset, **_options(name))
        except DeviceError as refusal:
            refusals.append({"setting": name, "refused": str(refusal)})
    rows = race_compiled(device, miners, seconds or 0.1, samples=SAMPLES)[0] if miners else []
    for row in rows:
        rate = predicted[row["setting"]]
        row |= {"predicted_mhash_s": rate, "error": rate / row["mhash_s"] - 1}
    return rows + refusals


def verdict(table: pd.DataFrame) -> str:
    return paragraph("chips", "card_test", table=table, wanted=WANTED, families=FAMILIES)
