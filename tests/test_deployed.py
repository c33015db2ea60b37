"""The six deployed designs, held to the public vectors in data/deployed.json."""

import hashlib
import json
import os
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, assert_hashes

import igneum_lab as ig
from igneum_lab import words
from igneum_lab.backends.cpu import engine

VECTORS = json.loads((ROOT / "data" / "deployed.json").read_text(encoding="utf-8"))["vectors"]
NAMES = [*dict.fromkeys(vector["design"] for vector in VECTORS)]
FIRST_EPOCH = [v for v in VECTORS if v["block"] < 7500 and v["design"] != "fishhash"]
LATER = [v for v in VECTORS if v not in FIRST_EPOCH]
KAWPOW, HEADER = ig.load_design("kawpow"), bytes(range(32))


def job_of(vector):
    return ig.load_design(vector["design"]).job(vector["block"], bytes.fromhex(vector["header"]))


def small(name, **changes):
    return ig.load_design(name).replace(log2_words=13, cache_log2_words=10, item_rounds=17, **changes)


@pytest.mark.parametrize("vectors", [FIRST_EPOCH, pytest.param(LATER, marks=pytest.mark.slow)], ids=["first", "later"])
def test_the_verifier_gives_the_public_vectors(vectors):
    for vector in vectors:
        job, nonce, proof, value = (
            job_of(vector),
            vector["nonce"],
            bytes.fromhex(vector["proof"]),
            int(vector["hash"], 16),
        )
        assert (job.hash(nonce).hex(), job.proof(nonce)) == (vector["hash"], proof), vector
        assert [job.verify(nonce, target, proof) for target in (value, value + 1)] == [False, True]


@pytest.mark.slow
def test_the_reference_gives_the_public_vectors():
    """Checking a cache takes NumPy up to half a minute, so only IGNEUM_EVERY_VECTOR goes past the first epoch."""
    one_of_each = {vector["design"]: vector for vector in FIRST_EPOCH}.values()
    for vector in VECTORS if os.environ.get("IGNEUM_EVERY_VECTOR") else one_of_each:
        job = job_of(vector)
        [got] = ig.Reference(job.dataset).hash_shares(job.program, [(job.header, vector["nonce"])])
        assert got.hex() == vector["hash"], vector


def test_the_reference_does_not_trust_a_wrong_cache(monkeypatch):
    def damaged(dataset, right=engine.cache_passes):
        for number, memory in enumerate(right(dataset)):
            memory.array[700] ^= number == 2
            yield memory

    monkeypatch.setattr(engine, "cache_passes", damaged)
    with pytest.raises(ig.DeviceError, match="cache differs from the reference"):
        ig.Reference(small("ethash").dataset("a damaged day")).words([0])


@pytest.mark.parametrize("name", ["ethash", "kawpow", "fishhash"])
def test_every_device_mines_each_family(device, name):
    design = small(name)
    job = design.job(40_000, bytes(range(design.header_bytes)))
    assert job.dataset.words == 2**13
    nonces = range(2**32 - 20, 2**32 + 30)
    hashes = ig.Reference(job.dataset).hash_shares(job.program, [(job.header, nonce) for nonce in nonces])
    assert device.mine(job, 2**255, nonces.start, len(nonces)) == [n for n, h in zip(nonces, hashes) if h[0] < 128]


def test_any_dataset_serves_any_program(device):
    exact = ig.Dataset(log2_words=13, cache_log2_words=11, exact_words=32 * 251, item_rounds=2)
    assert_hashes(device, ig.generate(wide_frac=30, instruction_count=16, iterations=2), exact)
    assert replace(exact, log2_words=12).words == 2**12


def test_a_precheck_needs_no_cache_and_a_forged_proof_does_not_verify(monkeypatch):
    job = small("kawpow").job(5, HEADER)
    proof, value = job.proof(9), int.from_bytes(job.hash(9))
    assert not job.verify(9, 2**256, proof=bytes(32))
    monkeypatch.setattr(engine, "cache_passes", None)
    far = KAWPOW.job(7500 * 20, HEADER)
    assert [far.precheck(9, proof, target) for target in (value, value + 1)] == [False, True]


@pytest.mark.parametrize(
    ("design", "block", "rows", "lines", "key"),
    [
        ("ethash", 29_999, 8388593, 262139, "0" * 8),
        ("kawpow", 7500, 8454143, 264179, "290decd9"),
        ("etchash", 11_700_000, 21168113, 661483, "e79f0f63"),
        ("fishhash", 10**12, 37748717, 1179641, "eb0163ae"),
    ],
)
def test_a_block_sets_the_sizes_and_the_seed(design, block, rows, lines, key):
    design = ig.load_design(design)
    dataset = design.job(block, bytes(design.header_bytes)).dataset
    assert (dataset.words, dataset.cache_lines, dataset.key[0].to_bytes(4, "little").hex()) == (32 * rows, lines, key)
    assert design.dataset("any text").words * 4 == pytest.approx(2**32, rel=0.13)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 1000), st.integers(0, 29_999))
def test_progpows_levers(lookups, maths, period, block):
    design = ig.load_design("progpow-0.9.4").replace(lookups=lookups, maths=maths, period=period)
    program = design.job(block, HEADER).program
    assert program == design.program(str(block // period))
    assert (program.op_mix.get("lookup", 0), design.instruction_count) == (lookups, lookups + maths + 5)
    assert (program.loads_per_hash, program.bytes_per_hash, program.items_per_share) == (64, 64 * 256, 256)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: KAWPOW.job(0, bytes(31)), "header must be 32 bytes, not 31"),
        (lambda: ig.load_design("fishhash").job(0, HEADER), "header must be 172 bytes, not 32"),
        (lambda: KAWPOW.job(-1, HEADER), "block must be a whole number from 0"),
        (lambda: KAWPOW.job(10**12, HEADER), "past the limit of 14,399,999"),
        (lambda: KAWPOW.dataset("epoch 99999"), "past the limit of epoch 1919"),
        (lambda: KAWPOW.replace(period=0).job(0, HEADER), "period must be"),
        (lambda: KAWPOW.job(0, HEADER).precheck(0, bytes(31), 1), "proof must be 32 bytes, not 31"),
        (lambda: KAWPOW.job(0, HEADER).verify(0, 1, bytes(33)), "proof must be 32 bytes, not 33"),
        (lambda: KAWPOW.job(123_456, HEADER).hash(-1), "nonce must be"),
        (lambda: KAWPOW.replace(log2_words=10).job(0, HEADER), "at least 4,096 words"),
        (lambda: KAWPOW.replace(item_mix=lambda s, *_: s), "takes no item_mix"),
        (lambda: ig.IGNEUM.job(0, HEADER), "has no schedule"),
        (lambda: ig.Job(ig.generate(), ig.Dataset()).proof(0), "has no proof"),
        (lambda: ig.Job(ig.generate(), ig.Dataset()).precheck(0, b"", 1), "has no proof"),
        (lambda: ig.Job(ig.generate(), ig.Dataset()).verify(0, 2**244), "has 64 bits"),
    ],
)
def test_bad_input_is_refused_before_memory_is_taken(call, cause):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            call()
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@given(st.lists(st.integers(0, 2**32 - 1), min_size=33, max_size=33))
def test_keccak_is_the_permutation_of_sha3(message):
    state = words.keccak_f1600([*message, 0x80000006, *[0] * 16])
    assert np.array(state[:8], "<u4").tobytes() == hashlib.sha3_256(np.array(message, "<u4").tobytes()).digest()
