"""igneum-tempered is what docs/hash.md says, and stays so."""

import hashlib
import json

import numpy as np
from support import FIXTURES

import igneum_lab as ig

TEMPERED = ig.load_design("igneum-tempered")
VECTORS = json.loads((FIXTURES / "tempered-vectors.json").read_text(encoding="utf-8"))
LANES = np.arange(32)


def rotl(x, n):
    return x << n % 32 | x >> (32 - n) % 32


def blake2s(columns):
    """Of each lane's words, by hashlib."""
    rows = np.stack(np.broadcast_arrays(*columns), axis=1).astype("<u4")
    return [hashlib.blake2s(row.tobytes()).digest() for row in rows]


def as_documented(program, words, header, nonce):
    """A share's hash with none of the design's graphs. `words` reads the dataset."""
    header, nonces = np.frombuffer(header, "<u4"), np.uint64(nonce // 32 * 32) + LANES.astype(np.uint64)
    s = np.frombuffer(b"".join(blake2s([*header, nonces % 2**32, nonces >> 32])), "<u4").reshape(32, 8).T
    r = [*s, *(ig.words.mix32(s[i % 8] + np.uint32(0x9E3779B9 * i % 2**32)) for i in range(8, 32))]
    r = [word ^ np.uint32(program.seed_words[i % 8]) for i, word in enumerate(r)]
    for i in program.instructions * 8:
        d, a, b = r[i.dst], r[i.src], r[i.src2]
        if i.op == "lload":
            for word in words(((a & 2**30 - 8) + np.arange(8)[:, None]).ravel()).reshape(8, 32):
                d = rotl((d ^ word) * np.uint32(0x9E3779B1), 13)
        results = {"xor": d ^ a, "sub": d - a, "shfl": d ^ a[LANES ^ i.mask], "rotr": rotl(d, -a), "mad": d + a * b}
        r[i.dst] = results.get(i.op, d)
    return blake2s([*s, *r])[nonce % 32]


def test_the_vectors_hold_at_full_size():
    assert TEMPERED.digest == VECTORS["design_digest"]
    assert {seed: TEMPERED.program(seed).digest for seed in VECTORS["program_digests"]} == VECTORS["program_digests"]
    words = VECTORS["words"]
    verifier = ig.Verifier(TEMPERED.dataset(words["day"]))
    assert [f"0x{word:08x}" for word in verifier.words(words["indices"])] == words["values"]
    for share in VECTORS["shares"]:
        program, header, nonce = TEMPERED.program(share["seed"]), bytes.fromhex(share["header"]), int(share["nonce"])
        job = ig.Job(program, TEMPERED.dataset(share["day"]), header)
        assert job.hash(nonce).hex() == share["hash"]
        if share["day"] == words["day"]:
            assert as_documented(program, verifier.words, header, nonce).hex() == share["hash"]


def test_its_mixer_is_igneums_with_chachas_rotations():
    s, mul, rc = np.random.default_rng(1).integers(2**32, size=(3, 16, 4), dtype=np.uint32)
    days = [3, 9, 27, 1, 5, 30, 2, 11]
    expected = ig.IGNEUM.item_mix(s, 5, [16, 12, 8, 7, 16, 12, 8, 7], mul, rc)
    assert np.array_equal(TEMPERED.item_mix(s, 5, days, mul, rc), expected)
    assert not np.array_equal(ig.IGNEUM.item_mix(s, 5, days, mul, rc), expected)


def test_it_keeps_enough_loads_and_fits_a_small_card():
    work = ig.workload(TEMPERED.program(), TEMPERED.dataset(), sorting=False)
    assert work.distinct_loads == work.depth == 64
    assert work.dataset_bytes + work.cache_bytes < 5 * 2**30
    assert TEMPERED.instruction_count == len(TEMPERED.program().instructions)
