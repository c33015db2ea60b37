from dataclasses import replace

import pytest

import igneum_lab as ig
from igneum_lab.hardware.workload import Ops, Reads
from igneum_lab.hardware.workloads import deployed, typical, typical_program

DATASET = ig.Dataset()


def counted(instructions, **changes):
    design = ig.IGNEUM.replace(**changes)
    program = ig.Program(tuple(ig.Instruction(*each) for each in instructions), iterations=1, design=design)
    return ig.workload(program, design.dataset(), sorting=False)


def test_the_default_program():
    work = ig.workload(ig.generate("igneum-genesis"), DATASET)
    assert (work.loads, work.distinct_loads, work.depth, work.cache_reads.count) == (104, 80, 49, 640)
    assert (work.dataset_bytes, work.cache_bytes, work.chain_lines) == (2**30, 2**28, 64)
    assert work.plans[0].sorted_loads >= 70
    assert work.plans[0].state_bytes > 0
    # Nine mixes, each of 16 xors, 16 multiplies and a double round; eight lines, masked and xored in; and the start.
    # Half of the first mix's words are the key's, and the same for every item.
    assert work.item_ops == Ops(9 * (16 + 96) + 8 * 17 + 8 - 12, 9 * 16)


def test_loads_that_cancel_are_free_and_an_own_op_costs_its_graph():
    assert counted([("load", 0, 1), ("load", 0, 1), ("load", 2, 3)]).needed == (Reads(1, 4),)
    ops = {"heavy": lambda d, a, b, imm: d * a + (b ^ imm * imm)}  # imm * imm is the same for every nonce
    assert counted([("heavy", 0, 1, 2, 3)], ops=ops).program_ops == Ops(2, 1)
    assert counted([("shfl", 0, 1)]).program_ops == Ops(1, 0, 1)


@pytest.mark.parametrize(
    "waste",
    [[("mul", 2, 3), ("mad", 2, 4, 5)], [("load", 2, 3), ("load", 2, 3)], [("shfl", 2, 3), ("shfl", 2, 3)]],
    ids=["overwritten", "cancelled loads", "cancelled shuffles"],
)
def test_wasted_instructions_leave_the_count_of_the_others_alone(waste):
    useful, ops = [("mul", 0, 1), ("put", 2, 0), ("load", 4, 2)], {"put": lambda d, a, b, imm: a + b}
    assert counted(waste + useful, ops=ops).program_ops == counted(useful, ops=ops).program_ops == Ops(3, 1)


def test_a_line_is_one_item_and_a_warp_shares_the_two_of_a_wide_load():
    line, wide = counted([("lload", 0, 1)], line_words=8), counted([("wload", 0, 1)])
    assert (line.needed, line.items, line.program_ops.scalings) == ((Reads(1, 32),), 1, 8)
    assert (wide.distinct_loads, wide.items) == (1, 2 / 32)
    assert counted([("wload", 0, 1)], closed_form=True).items == 1


def test_the_bound_hash_pays_for_two_blake2s_calls_and_not_three():
    work = ig.workload(ig.load_design("igneum-bound").program(), DATASET, sorting=False)
    assert 1700 < work.fixed_ops.total < 2 * 1200


@pytest.mark.parametrize(
    ("name", "reads", "depth", "lookups", "parents", "splits"),
    [
        ("ethash", Reads(64, 128), 64, 0, 256, True),
        ("kawpow", Reads(64, 256), 64, 64 * 16 * 11, 512, False),
        ("fishhash", Reads(96, 128), 32, 0, 512, True),
    ],
)
def test_the_deployed_designs_are_counted_as_their_specifications_say(name, reads, depth, lookups, parents, splits):
    work = deployed(name)
    assert (work.needed, work.depth, work.lookups, work.item_reads) == ((reads,), depth, lookups, parents + 1)
    assert (work.chain_lines, work.items) == (1, reads.count * reads.size / 64)
    assert (work.crossing_bytes < 128) == splits
    assert (work.variety > 0.6) if lookups else (work.variety == 0)


def test_ethash_has_the_operations_of_two_keccaks_and_its_multiplies():
    work = deployed("ethash")
    assert work.program_ops.scalings == 64 * 33
    assert work.fixed_ops.simple == pytest.approx(2 * 24 * 155 * 2, rel=0.05)


def test_only_state_that_is_live_counts():
    assert deployed("kawpow").state_bytes == 16 * 32 * 4 + 8  # its four registers for the page are dead by then


def test_a_fold_across_columns_cannot_be_sliced():
    def crosswise(*, r, a):
        return [own * 3 ^ word ^ r[(n + 16) % 32] for n, (own, word) in enumerate(zip(r, ig.words.read(a, 32)))]

    design = ig.load_design("ethash").replace(ops={"mix": crosswise})
    assert ig.workload(design.program(), design.dataset()).crossing_bytes > 0.9 * 64 * 128


def test_loads_into_registers_that_nothing_needs_are_free():
    ethash = ig.load_design("ethash")
    ops = {**ethash.ops, "waste": lambda *, a: ig.words.read(a, 8)[0]}

    def generator(draw):
        return [ig.Instruction("waste", 0, 1), ig.Instruction("waste", 0, 2), ig.Instruction("mix", 0, 3)]

    design = ethash.replace(ops=ops, generator=generator)
    assert ig.workload(design.program(), design.dataset()).needed == (
        Reads(1, 32),
        Reads(2, 128),
    )  # only the last of four


def test_variety_is_in_the_wiring_and_not_in_names_or_constants():
    fixed = ig.generate("s").instructions

    def renamed(draw):
        shift = draw.below(8)
        moved = [{name: (getattr(i, name) + shift) % 8 for name in ("dst", "src", "src2")} for i in fixed]
        return [replace(i, imm=draw.below(2**32), **registers) for i, registers in zip(fixed, moved)]

    def one_of_two(draw):
        return fixed if draw.below(2) else fixed[::-1]

    varieties = [typical(ig.IGNEUM.replace(generator=each, levers={})).variety for each in (renamed, one_of_two)]
    assert varieties == [0, pytest.approx(0.25, abs=0.03)]
    assert typical(ig.IGNEUM).variety > 0.85


def test_a_design_is_counted_at_its_median_epoch():
    seeds = ["s", *(f"s/epoch{n}" for n in range(1, 15))]
    loads = sorted(ig.workload(ig.generate(seed), DATASET, sorting=False).distinct_loads for seed in seeds)
    assert typical(ig.IGNEUM, "s").distinct_loads == loads[7]
    assert typical_program(ig.IGNEUM, "s").seed in seeds


def test_a_program_with_no_load_or_too_long_to_sort_still_has_figures():
    for design in (ig.IGNEUM.replace(load_weight=0), ig.IGNEUM.replace(instruction_count=1100)):
        work = ig.workload(design.program(), DATASET)
        assert (ig.predict_cards(work)["direct_mhash_s"] > 0).all()
        assert (ig.predict_chips(work)["gain"] > 0).all()
    assert work.plans[0].sorted_loads == work.distinct_loads


def test_a_constant_hash_has_figures():
    design = ig.IGNEUM.replace(start=lambda *_: [1] * 8, finish=lambda *_: [1, 2])
    work = ig.workload(design.program(), DATASET)
    assert (ig.predict_cards(work)["shortcut_penalty"] == 1).all()
    assert (ig.predict_chips(work)["gain"] > 0).all()


@pytest.mark.parametrize("hot_share", [-0.1, 5, float("nan"), "1%"])
def test_a_bad_hot_share_is_refused(hot_share):
    with pytest.raises(ValueError, match="hot_share must be a fraction"):
        ig.workload(ig.generate("s"), DATASET, hot_share=hot_share)
