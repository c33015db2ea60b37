"""igneum-forged is what docs/forged.md says, stays so, and withstands the miners that we wrote against it."""

import hashlib
import itertools
import json
import struct
from collections import Counter

import numpy as np
import pytest
from support import FIXTURES, ROOT, published

import igneum_lab as ig
from igneum_lab.experiments.search import ranking
from igneum_lab.hardware.chips import best_chip, share_no_worse
from igneum_lab.hardware.workloads import deployed, typical

FORGED = ig.load_design("igneum-forged")
VECTORS = json.loads((FIXTURES / "forged-vectors.json").read_text(encoding="utf-8"))
HEADER = bytes(range(32))

# ---- The design as its page defines it, with nothing from the library. Words are uint32 arrays, a row for each word.

U32, G32, G64, LANE = np.uint32, 0x9E3779B9, 0x9E3779B97F4A7C15, np.arange(16)
SIGMA = struct.unpack("<4I", b"expand 32-byte k")
DECK = {"mad": 16, "madhi": 4, "exchange": 12}
PAGES, ROUNDS = 3 * 2**23, 64


def blake2s(data):
    return np.frombuffer(hashlib.blake2s(data).digest(), "<u4")


def rotl(x, n):
    return x << n | x >> 32 - n


def mulhi(x, y):
    return (x.astype(np.uint64) * y >> 32).astype(U32)


def mix32(x):
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x846CA68B
    return x ^ x >> 16


def double_round(s):
    a, b, c, d = s[:4], s[4:8], s[8:12], s[12:]
    for one, three in (([1, 2, 3, 0], [3, 0, 1, 2]), ([3, 0, 1, 2], [1, 2, 3, 0])):
        for first, second in ((16, 12), (8, 7)):
            d = rotl(d ^ (a := a + b), first)
            b = rotl(b ^ (c := c + d), second)
        b, c, d = b[one], c[[2, 3, 0, 1]], d[three]
    return np.concatenate([a, b, c, d])


def chacha12(block):
    s = block
    for _ in range(6):
        s = double_round(s)
    return s + block


def cache_of(key, lines):
    cache, previous = np.zeros((lines, 16), U32), np.zeros(16, U32)
    for n in range(lines):
        cache[n] = previous = chacha12(previous ^ np.array([*SIGMA, *key, n, 0, 0, 0], U32))
    for n in [*range(lines)] * 2:
        cache[n] = chacha12(cache[n] + cache[n - 1] ^ cache[cache[n - 1, 0] % lines])
    return cache


def items_of(key, cache, indices, rounds=ROUNDS):
    s = chacha12(np.array(np.broadcast_arrays(*SIGMA, *key, indices, 1, 0, 0), U32))
    for _ in range(rounds):
        s ^= cache[s[0] % len(cache)].T
        s[:8] += s[8:] * np.roll(s[8:], -1, axis=0)
        s[8:] += mulhi(s[:8], np.roll(s[:8], -3, axis=0))
        s = double_round(s)
    return s.T


def program_of(w, deck=DECK):
    """Each step as (op, dst, a, b, mask)."""
    w, steps = w.tolist(), sum(deck.values())
    state = (w[0] | w[1] << 32) ^ (w[2] | w[3] << 32) * G64

    def below(n):
        nonlocal state
        z = state = (state + G64) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return (z ^ z >> 31) % n

    card, dst, other = ([0] * steps for _ in range(3))
    for i in range(steps):
        j = below(i + 1)
        card[i], card[j] = card[j], i
        j = i - i % 8 + below(i % 8 + 1)
        dst[i], dst[j] = dst[j], i % 16
        other[i] = below(14)
    ops = [op for op, count in deck.items() for _ in range(count)]
    b = [[n for n in range(16) if n not in (dst[i], dst[i - 1])][other[i]] for i in range(steps)]
    return [(ops[card[i]], dst[i], dst[i - 1], b[i], 1 << card[i] % 4) for i in range(steps)]


def spread(s):
    """The registers, as (register, hash, lane), from a start of (word, hash)."""
    return np.array([mix32(s[i % 8][:, None] + (16 * LANE + i).astype(U32) * G32) for i in range(16)])


def address(r, program, iteration):
    return r[program[-1][1], :, iteration % 16].copy()


def merge(r, x, pages):
    parts = np.take_along_axis(pages.reshape(-1, 16, 4), (LANE ^ x[:, None] >> 28)[:, :, None], axis=1)
    r[:4] ^= parts.transpose(2, 0, 1)


def run_steps(r, steps):
    for op, d, a, b, mask in steps:
        if op == "exchange":
            r[d] ^= r[a][:, LANE ^ mask]
        else:
            r[d] += mulhi(r[a], r[b]) if op == "madhi" else r[a] * r[b]


def proof_of(r):
    own = r[0]
    for register in r[1:]:
        own = rotl(own * G32, 15) ^ register
    return rotl(own[:, :8] * G32, 15) ^ own[:, 8:]


def as_documented(seed, header, nonce, page, pages=PAGES):
    """A share's proof and hash. `page(n)` gives the 64 words of a page."""
    w, s = blake2s(b"forged/seed/" + seed), blake2s(header + nonce.to_bytes(8, "little"))
    program, r = program_of(w), spread((s ^ w)[:, None])
    for iteration in range(64):
        x = address(r, program, iteration)
        merge(r, x, page(int(x[0]) % pages))
        run_steps(r, program)
    proof = proof_of(r).astype("<u4").tobytes()
    return proof, hashlib.blake2s(s.tobytes() + proof).digest()


# ---- The library agrees, and stays so


def test_a_small_dataset_and_its_hashes_are_as_documented():
    day, seed, key = b"\xff\x00", b"\x00\xfe", blake2s(b"forged/day/\xff\x00")
    small = FORGED.replace(day_sizes=lambda _: (64 * 96, 16 * 96))
    words = items_of(key, cache_of(key, 96), np.arange(4 * 96)).reshape(96, 64)
    assert np.array_equal(ig.Verifier(small.dataset(day)).words(np.arange(words.size)), words.ravel())
    job = ig.Job(small.program(seed), small.dataset(day), HEADER)
    for nonce in (0, 2**32 + 5, 2**64 - 1):
        assert (job.proof(nonce), job.hash(nonce)) == as_documented(seed, HEADER, nonce, words.__getitem__, 96)


def test_the_vectors_hold_at_full_size():
    assert FORGED.digest == VECTORS["design_digest"]
    words = VECTORS["words"]
    verifier = ig.Verifier(FORGED.dataset(bytes.fromhex(words["day"])))
    assert [f"0x{word:08x}" for word in verifier.words(words["indices"])] == words["values"]
    for share in VECTORS["shares"]:
        header, block_hash, nonce = bytes.fromhex(share["header"]), bytes.fromhex(share["block_hash"]), share["nonce"]
        job = FORGED.job(share["block"], header, block_hash=block_hash)
        found = job.proof(int(nonce)), job.hash(int(nonce))
        assert [part.hex() for part in found] == [share["proof"], share["hash"]]
        seed = (share["block"] // 60).to_bytes(8, "little") + block_hash
        assert found == as_documented(seed, header, int(nonce), lambda n: verifier.words(64 * n + np.arange(64)))


def test_the_schedule():
    block_hash = bytes(range(1, 33))
    for block, epoch, day, height in [
        (0, 0, 0, 0),
        (59, 0, 0, 0),
        (60, 1, 0, 30),
        (1439, 23, 0, 1350),
        (1440, 24, 1, 1410),
    ]:
        job = FORGED.job(block, HEADER, block_hash=block_hash)
        assert (job.program.seed, job.dataset.day) == (struct.pack("<Q", epoch) + block_hash, struct.pack("<Q", day))
        assert FORGED.schedule.seed_height(block, **FORGED.schedule_keywords) == height
    assert FORGED.job(60, HEADER).program == FORGED.job(60, HEADER, block_hash=bytes(32)).program


@pytest.mark.parametrize(
    ("changes", "chain", "message"),
    [
        ({"registers": 6}, {}, "registers"),
        ({"registers": 17}, {}, "registers"),
        ({"lanes": 32}, {}, "lanes"),
        ({"mads": -1}, {}, "mads"),
        ({"exchanges": 2.5}, {}, "exchanges"),
        ({"epoch_blocks": 0}, {}, "epoch_blocks"),
        ({"seed_lag": 0}, {}, "seed_lag"),
        ({}, {"block_hash": "00" * 32}, "bytes.fromhex"),
        ({}, {"block_hash": bytes(31)}, "32 bytes"),
    ],
)
def test_a_setting_that_it_cannot_take_is_named(changes, chain, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FORGED.replace(**changes).job(1, HEADER, **chain)


def test_a_precheck_needs_neither_the_seed_nor_the_day():
    proof = bytes(range(100, 132))
    digest = hashlib.blake2s(hashlib.blake2s(HEADER + bytes(8)).digest() + proof).digest()
    for block in (0, 10**9):
        job, value = FORGED.job(block, HEADER), int.from_bytes(digest, "big")
        assert [job.precheck(0, proof, target) for target in (value, value + 1)] == [False, True]


def test_the_models_predict_that_it_meets_its_targets():
    work = typical(FORGED, "held out", "a day held out")
    assert share_no_worse(work, *map(deployed, ("ethash", "kawpow", "fishhash"))) >= 0.9
    assert best_chip(work)["over_ethash"] == pytest.approx(0.54, abs=0.005), "as its page says"
    cards = ig.predict_cards(work).drop(["H200", "H100", "A100"])
    assert set(cards["bound_by"]) == {"memory"}
    assert cards["direct_mhash_s"].notna().all(), "it fits every card, of which the smallest has 8 GiB"


def test_the_published_search_is_of_this_design():
    rows = published("search", run="forged")
    trials, [given] = ranking.ranked_trials(rows), ranking.ranked_finalists(rows).query("given").to_dict("records")
    assert (given["design_digest"], given["safe"]) == (FORGED.digest, True)
    safe, front = trials[["safe", "front"]].sum()
    counts = f"{len(trials)} trials, of which {safe} are safe and {front} are on the front"
    assert counts in " ".join((ROOT / "docs" / "forged.md").read_text(encoding="utf-8").split())


# ---- Attacks


@pytest.mark.parametrize("changes", [{}, {"registers": 8, "lanes": 8}, {"registers": 22}, {"mads": 0, "madhis": 0}])
def test_no_seed_gives_a_cheaper_program(changes):
    """Picking gains nothing if the ops are the same, and no product can be reused, fused with another, or left out."""
    design, mixes = FORGED.replace(**changes), set()
    for program in map(design.program, map(str, range(50))):
        fetch, *steps = program.instructions
        mixes.add(tuple(program.op_mix.items()))
        assert [step.src for step in steps] + [fetch.src] == [step.dst for step in (steps[-1], *steps)]
        assert fetch.src >= 4
        assert all(len({step.dst, step.src, step.src2}) == 3 for step in steps)
        assert Counter(step.dst for step in steps) == dict.fromkeys(
            range(design.registers), len(steps) // design.registers
        )
        assert {step.mask for step in steps if step.op == "exchange"} == {1, 2, 4, design.lanes // 2}
    assert len(mixes) == 1


def random_words(seed, *shape):
    return np.random.default_rng(seed).integers(2**32, size=shape, dtype=U32)


def programs(count, deck=DECK):
    return [program_of(blake2s(b"attack %d" % n), deck) for n in range(count)]


def test_an_iteration_can_be_undone_so_no_state_is_lost():
    for program in programs(4):
        before, pages = random_words(1, 16, 8, 16), random_words(2, 8, 64)
        r = before.copy()
        merge(r, address(r, program, 3), pages)
        run_steps(r, program)
        for op, d, a, b, mask in reversed(program):
            if op == "exchange":
                r[d] ^= r[a][:, LANE ^ mask]
            else:
                r[d] -= mulhi(r[a], r[b]) if op == "madhi" else r[a] * r[b]
        merge(r, address(r, program, 3), pages)
        assert np.array_equal(r, before)


def idle_bits(program):
    """The share of a page's 2,048 bits whose flip leaves the numbers of the next four pages as they were."""
    flips = np.zeros((2049, 64), U32)
    flips[np.arange(1, 2049), np.arange(2048) // 32] = 1 << np.arange(2048) % 32
    r, idle = random_words(3, 16, 1, 16).repeat(2049, axis=1), np.ones(2048, bool)
    for iteration, page in enumerate(random_words(4, 4, 64)):
        merge(r, address(r, program, iteration), page ^ flips * (iteration == 0))
        run_steps(r, program)
        numbers = address(r, program, iteration + 1) % PAGES
        idle &= numbers[1:] == numbers[0]
    return idle.mean()


def test_no_part_of_a_page_gives_the_addresses():
    """Even if a picker of programs could sort the ops at will. Without exchanges, most lanes would wait their turn."""
    for program, order in zip(programs(6), itertools.permutations(DECK)):
        ops = sorted(((op, mask) for op, *_, mask in program), key=lambda step: order.index(step[0]))
        assert idle_bits(program) == 0
        assert idle_bits([(op, *step[1:4], mask) for (op, mask), step in zip(ops, program)]) < 0.01
    assert idle_bits(programs(1, DECK | {"mad": 28, "exchange": 0})[0]) > 0.7


def test_no_step_lane_or_register_can_be_dropped_even_at_the_end():
    [program], before = programs(1), random_words(6, 16, 1, 16)

    def proof_after(steps):
        run_steps(r := before.copy(), steps)
        return proof_of(r).tobytes()

    assert len({proof_after(program[:n] + program[n + 1 :]) for n in range(len(program) + 1)}) == len(program) + 1
    r = before.repeat(16 * 16 * 32, axis=1)
    register, lane, bit = np.unravel_index(np.arange(r.shape[1]), (16, 16, 32))
    r[register, np.arange(r.shape[1]), lane] ^= (1 << bit).astype(U32)
    assert (proof_of(r) != proof_of(before)).any(axis=1).all()


def test_a_chip_cannot_store_each_lanes_part_of_a_page_beside_that_lane():
    """It could if the page's number told which lane takes which part. At best it guesses the die of 27% of them."""
    for page in (random_words(7, 64) % PAGES).tolist():
        dies = np.arange(page, 2**32, PAGES) >> 28 >> 2
        assert np.bincount(dies).max() < 0.27 * len(dies)


def test_a_miner_that_abandons_nonces_gains_nothing_from_a_smaller_memory():
    """It holds a part of the pages, screens nonces on their first for nothing, and drops a hash at its first miss."""
    [program], r = programs(1), spread(random_words(8, 8, 1024))
    shares = np.empty((64, 1024))
    for iteration in range(64):
        x = address(r, program, iteration)
        shares[iteration] = x % PAGES / PAGES
        merge(r, x, mix32((x % PAGES * 64)[:, None] + np.arange(64, dtype=U32)))
        run_steps(r, program)
    for held, least_penalty in [(0.99, 1.25), (0.95, 5)]:
        alive = np.logical_and.accumulate(shares < held)
        assert alive.sum() / (64 * alive[-1].sum()) > least_penalty
    assert not (shares < 0.75).all(axis=0).any()


def lines_recomputed(gaps, lines=2**12):
    """The mean number of ChaCha calls for a read, by a miner that keeps every `gaps[p]`-th line of each pass `p`.

    It is given every address, and computes no line twice in one read.
    """
    taken = random_words(9, len(gaps), lines) % lines
    calls = 0
    for wanted in (random_words(10, 64) % lines).tolist():
        needed, computed = [(len(gaps) - 1, wanted)], set()
        while needed:
            p, n = node = needed.pop()
            if n % gaps[p] and node not in computed:
                computed.add(node)
                other = int(taken[p, n])
                needed += [(p, n - 1), (p - 1, n), (p - (other >= n), other)] if p else [(p, n - 1)]
        calls += len(computed)
    return calls / 64


def test_half_of_the_cache_is_of_no_use():
    choices = itertools.product((8, 16, 32), (3, 4, 5, 6, 8), (3, 4, 5, 6, 8))
    in_half = [gaps for gaps in choices if 0.45 < sum(1 / gap for gap in gaps) <= 0.5]
    assert min(map(lines_recomputed, in_half)) > 100
    assert lines_recomputed([2]) < 1, "with no stirring"


@pytest.mark.parametrize("key", [0, 2**32 - 1])
def test_no_key_is_weak_even_with_an_empty_cache(key):
    """A day supplies only the key, so the worst that it could be is all zeros or all ones."""
    indices, cache = np.arange(512) << 8, np.zeros((1, 16), U32)
    plain, flipped = (items_of([key] * 8, cache, indices ^ bit, rounds=4) for bit in (0, 1))
    assert abs(np.unpackbits((plain ^ flipped).copy().view(np.uint8), axis=1).mean(axis=0) - 0.5).max() < 0.1
