"""The chained generator keeps its promises by construction, at any setting."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import igneum_lab as ig
from igneum_lab.codegen.dataflow import static_figures

SEEDS = [f"chain/{n}" for n in range(8)]
SETTINGS = st.fixed_dictionaries(
    {
        "loads": st.integers(1, 9),
        "gap": st.integers(0, 18),
        "registers": st.sampled_from([8, 16, 32]),
        "line_words": st.sampled_from([0, 8, 16]),
    }
)


def as_documented(draw, loads, gap, registers, line_words):
    """docs/hash.md, a step at a time."""
    count, half = -(-loads * (gap + 1) // registers) * registers, registers // 2
    dst, pair, mask = [0] * count, [0] * count, [0] * count
    for i in range(count):
        j = i - i % half + draw.below(i % half + 1)
        dst[i] = dst[j]
        dst[j] = i % registers
        pair[i], mask[i] = draw.below(3), 1 << draw.below(5)
    ops = []
    for load in range(loads):
        work = gap if load < loads - 1 else count - len(ops) - 1
        ops += ["lload" if line_words else "load"] + ["sub"] * (work % 2)
        for _ in range(work // 2):
            ops += [("xor", "sub"), ("shfl", "sub"), ("rotr", "mad")][pair[len(ops)]]
    return [ig.Instruction(ops[i], dst[i], dst[i - 1], dst[i - 2], mask=mask[i]) for i in range(count)]


def chain(**levers):
    return ig.IGNEUM.replace(generator=ig.chained, iterations=3, **levers)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SETTINGS)
def test_it_is_as_documented_and_wastes_nothing(setting):
    design = chain(**setting)
    batch = design.programs(SEEDS)
    assert np.array_equal(batch.code, design.replace(generator=as_documented).programs(SEEDS).code)
    loads = 3 * setting["loads"]
    expected = {"needed_loads": loads, "load_depth": loads, "free_loads": 1, "cancelled_steps": 0, "repeated_loads": 0}
    for words in (None, 1):  # the hash's leading word needs every load too
        figures = static_figures(batch, words)
        assert {name: set(figures[name].tolist()) for name in expected} == {k: {v} for k, v in expected.items()}
    assert not static_figures(batch)["dead_steps"].any()


@pytest.mark.parametrize("setting", [{"gap": 0}, {"gap": 2}, {"gap": 7, "line_words": 8}])
def test_registers_stay_even_where_igneums_do_not(setting):
    def counted(design):
        return ig.census(SEEDS, ig.Dataset(closed_form=True), "cpu", design=design, state=True, nonces=1024)

    table = counted(chain(**setting))
    assert not table["state_biased"].any()
    assert table["hot_share"].max() == 0
    assert table["distinct_loads"].min() > 47.99
    assert counted(ig.IGNEUM)["state_biased"].any()


def test_it_travels_to_other_processes():
    design = chain(gap=3)
    assert design.portable
    assert pickle.loads(pickle.dumps(design)).program("a") == design.program("a")


@pytest.mark.parametrize(
    ("levers", "cause"),
    [({"loads": 0}, "loads"), ({"gap": -1}, "gap"), ({"gap": 2.5}, "gap"), ({"loads": 9999, "gap": 9999}, "limit")],
)
def test_bad_levers_are_named(levers, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        chain(**levers).program()
