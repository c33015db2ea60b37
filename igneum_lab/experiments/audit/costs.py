"""What does the hash cost a node, and a chip? `verify_time`, `junk_share` and `chip`."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...backends.cpu.verifier import Verifier
from ...backends.timing import median_interval
from ...hardware.chips import best_chip, predict_chips, share_no_worse
from ...hardware.counting import operations
from ...hardware.workloads import deployed, direct_workload, typical
from ...kit.timing import KitError, KitTime, time_kits
from ..answers import paragraph
from ..measuring import Ratio, verify_ms
from .finding import Finding, NotRunError
from .speeds import ratio_chart, settled
from .subject import Subject

_SLOWEST_EPOCHS, _TURNS, _WARPS = 3, 6, 3
_LEADING_WORDS, _TRIED_PROOFS = 2, 256
_MOST_BIAS = 0.25  # eight standard deviations from a half

_kit_times: WeakKeyDictionary[Subject, list[KitTime] | None] = WeakKeyDictionary()


def verify_time(subject: Subject) -> Finding:
    seeds, limit = _heaviest_seeds(subject), subject.limits["verify_time"]
    facts: dict[str, Any] = {"cache_bytes": direct_workload(subject.first, subject.dataset).cache_bytes}
    if kits := _kits(subject):
        own, ethash = kits
        time = settled(lambda longer: _slowest(own if longer == 1 else _kit_again(subject, seeds, longer)), limit)
        over_ethash = Ratio.of(np.array(own.turn_ms) * own.slowest_ms / own.ms, np.array(ethash.turn_ms))
        facts |= {"compiler": own.compiler, "over_ethash": list(over_ethash), "day_seconds": own.day_seconds}
        times = {"this design": time, "Ethash": _slowest(ethash)}
    else:
        time = settled(partial(_in_the_verifier, subject, seeds), limit)
        facts["compiler"], times = "", {"this design": time}
    detail = paragraph("costs", "verify_time", subject=subject, ms=time.value, seeds=seeds, **facts)
    return Finding(time.value, "measured", detail, [ratio_chart("ms a share", times, limit)], time[1:], evidence=facts)


def _heaviest_seeds(subject: Subject) -> list[str]:
    """A node runs every instruction, and derives an item for every load."""
    item = subject.dataset.item.size
    op_work = np.array([op.body.size + item * op.loads for op in subject.design.machine.ops.values()])
    work = np.concatenate([op_work[batch.code[:, :, 0]].sum(axis=1) for _, batch in subject.pieces("verify_time")])
    return [subject.seed(epoch) for epoch in np.argsort(-work, kind="stable")[:_SLOWEST_EPOCHS]]


def _kits(subject: Subject) -> list[KitTime] | None:
    """The design's kit and Ethash's, timed in turns, once for both criteria. None if there is no kit to time."""
    if subject.sample.kit and subject not in _kit_times:
        _kit_times[subject] = _timed_kits(subject, [subject.design, "ethash"], _heaviest_seeds(subject), _TURNS)
    return _kit_times.get(subject)


def _kit_again(subject: Subject, seeds: list[str], longer: int) -> KitTime:
    [kit] = _timed_kits(subject, [subject.design], seeds, _TURNS * longer) or []
    return kit


def _timed_kits(subject: Subject, designs: list[Any], seeds: list[str], turns: int) -> list[KitTime] | None:
    try:
        return time_kits(designs, seeds, subject.sample.day, turns)
    except KitError as error:
        raise NotRunError(str(error)) from None


def _slowest(kit: KitTime) -> Ratio:
    """The slowest seed's time, with the spread of the turns."""
    turns = np.array(kit.turn_ms) * kit.slowest_ms / np.median(kit.turn_ms)
    return Ratio(kit.slowest_ms, *median_interval(turns))


def _in_the_verifier(subject: Subject, seeds: list[str], longer: int) -> Ratio:
    programs = [subject.design.program(seed) for seed in seeds]
    verifier = Verifier(subject.dataset)  # while it lives, the cache is kept
    verifier.hash_warps(programs[0], [0])
    turns = [[verify_ms(program, subject.dataset, _WARPS) for program in programs] for _ in range(_TURNS * longer)]
    slowest = max(np.transpose(turns), key=np.median)
    return Ratio(float(np.median(slowest)), *median_interval(slowest))


def junk_share(subject: Subject) -> Finding:
    def finding(share: Ratio, basis: Any, block: str, /, **facts: Any) -> Finding:
        chart = ratio_chart("share of a verification", {"junk": share}, subject.limits["junk_share"], log=True)
        return Finding(share.value, basis, paragraph("costs", block, **facts), [chart], share[1:], evidence=facts)

    if not subject.design.proof:
        return finding(Ratio(1, 1, 1), "derived", "no_proof")
    chances = _proof_avalanche(subject)
    proof_bit, hash_bit = np.unravel_index(np.abs(chances - 0.5).argmax(), chances.shape)
    if abs(chances[proof_bit, hash_bit] - 0.5) > _MOST_BIAS:
        witness = {"proof_bit": int(proof_bit), "hash_bit": int(hash_bit), "chance": chances[proof_bit, hash_bit]}
        return finding(Ratio(1, 1, 1), "measured", "steerable", **witness)
    if (kits := _kits(subject)) and (ms := kits[0].precheck_ms):
        share = Ratio(ms / kits[0].ms, ms / kits[0].high_ms, ms / kits[0].low_ms)
        return finding(share, "measured", "junk_share", share=share.value, microseconds=1e3 * ms, bits=chances.shape[1])
    machine, work = subject.design.machine, direct_workload(subject.first, subject.dataset)
    whole = (work.program_ops + work.fixed_ops + work.item_ops * work.items).total
    counted = min(1, (operations(machine.opening) + operations(machine.closing)).total / whole)
    facts = {"share": counted, "microseconds": 0, "bits": chances.shape[1]}
    return finding(Ratio(counted, counted, counted), "derived", "junk_share", **facts)


def _proof_avalanche(subject: Subject) -> np.ndarray:
    """How often flipping each bit of a proof flips each of the hash's leading bits."""
    finish, bits = subject.design.machine.finish, np.uint32(1) << np.arange(32, dtype=np.uint32)
    (_, words), *others = finish.parameters
    proofs = subject.random_words(words or 1, 1, _TRIED_PROOFS)
    flips = np.kron(np.eye(len(proofs), dtype=np.uint32), bits)[:, :, np.newaxis]
    rest = [subject.random_words(size, stream=1).tolist() if size else 1 for _, size in others]
    before, after = (finish(list(each), *rest)[:_LEADING_WORDS] for each in (proofs, proofs ^ flips))
    changed = [np.broadcast_to(one ^ other, (32 * len(proofs), _TRIED_PROOFS)) for one, other in zip(before, after)]
    return np.stack([(word & bit != 0).mean(axis=1) for word in changed for bit in bits], axis=1)


def chip(subject: Subject) -> Finding:
    work, facts = typical(subject.design, subject.sample.seed, subject.sample.day), subject.facts
    best, chips = best_chip(work, facts), predict_chips(work, facts)
    if not np.isfinite(best["over_ethash"]):
        raise NotRunError("the dataset fits no listed card, so there is none to compare a chip with")
    no_worse, ratio = share_no_worse(work, deployed("ethash"), facts=facts), Ratio.read(best, "over_ethash")
    gains = {row["kind"]: Ratio.read(row, "gain") for _, row in chips.iterrows()}
    gains["the best chip on Ethash"] = Ratio.read(best, "ethash_gain")
    limit = subject.limits["chip"] * best["ethash_gain"]
    detail = paragraph("costs", "chip", best=best, chips=chips, no_worse=no_worse, assumed=facts.assumed_for_chips())
    evidence = {name: None if value == np.inf else value for name, value in best.items()} | {"no_worse": no_worse}
    chart = ratio_chart("a chip's gain in energy a hash", gains, limit, log=True)
    return Finding(ratio.value, "predicted", detail, [chart], ratio[1:], evidence=evidence)
