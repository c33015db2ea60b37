"""Benchmarks of a node's work, on one core: a share, many at once, and a cache, beside limits and beside peers."""

import importlib.util
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numba
import numpy as np

from ...backends.cpu.device import CpuDevice
from ...backends.cpu.engine import fill_cache, shared_cache
from ...backends.cpu.verifier import Verifier
from ...backends.device import Device
from ...backends.job import Job
from ...backends.protocol import PROBE_READS, DeviceError, Work
from ...backends.reference import Reference
from ...backends.timing import time_alternately
from ...design.dataset import Dataset, size_text
from ...design.primitives import G32, LINE_WORDS
from ...design.program import Program
from ...design.shares import Share
from ...designs.loading import load_design
from ...hardware.workloads import direct_workload
from ..measuring import Row, line_probe
from .processes import run_cold
from .rows import Calls, Case, row

SHARES_AT_ONCE = 64
_FILLS = 3
# For each package: its design, a block whose dataset has 4 GiB or more, its hash of a share, and that call as text.
_PEERS: dict[str, tuple[str, int, Callable[..., bytes], str]] = {
    "ethash": (
        "ethash",
        384 * 30_000,
        lambda module, header, nonce: module.hash(384, header, nonce)[0],
        "ethash.hash(384, bytes(32), 0)",
    ),
    "pyfishhash": (
        "fishhash",
        0,
        lambda module, header, nonce: module.hash(header + nonce.to_bytes(8)),
        "pyfishhash.hash(bytes(180))",
    ),
}


def rates(device: Device, case: Case) -> Iterator[Row]:
    program, dataset = case.program, case.dataset
    if not dataset.has_cache or not program.loads_per_hash:
        return
    verifier, cache = Verifier(dataset), shared_cache(dataset)
    bound, unbound = (load_design(name).program(program.seed) for name in ("igneum-bound", "igneum"))
    work, nonces = direct_workload(program, dataset), 32 if program.coupled else 1
    trips, lines = work.depth * work.item_reads, nonces * work.cache_reads.count
    for each in (program, bound):
        if verifier.hash_shares(each, _shares(each, 0, 2)) != Reference(dataset).hash_shares(each, _shares(each, 0, 2)):
            raise DeviceError("the Verifier differs from the reference")
    with CpuDevice() as cpu:
        line_mask = 2 ** (dataset.cache_lines.bit_length() - 1) - 1
        _chase(cache.array, 0, 0, 1)
        contenders = _one_and_many(verifier, program) | {
            "unbound": Calls(lambda base: verifier.hash_warps(unbound, [base])),
            "job": Calls(lambda base: Job(bound, dataset, base.to_bytes(32)).verify(base, 2**255)),
            "trips": Calls(lambda base: _chase(cache.array, line_mask, base, 100 * trips)),
            "lines": line_probe(cpu, dataset, case.seconds / 4, threads=1),
        }
        ms = _milliseconds(contenders, case.seconds)
    ms |= {"trips": ms["trips"] / 100, "lines": ms["lines"] * lines / PROBE_READS}

    def against(name: str, ours: str, theirs: str, unit: str, limit: str, most: float = 0) -> Row:
        took, least = (f"{np.median(ms[key]):.3f} ms" for key in (ours, theirs))
        return row(name, (ms[ours], ms[theirs]), unit, f"{took} each, on one core", f"{least} {limit}", most=most)

    yield against("Verifier, fresh shares", "one", "trips", "× its round trips", f"for {trips:,} dependent reads")
    yield against("job.verify, fresh headers", "job", "unbound", "× a warp", "for an unbound warp", 1.2)
    yield against("many shares at once", "many", "lines", "× their line reads", f"for {lines:,.0f} lines", 1.5)
    yield _memory(dataset)


def _one_and_many(verifier: Verifier, program: Program) -> dict[str, Work]:
    return {
        "one": Calls(lambda base: verifier.hash_shares(program, _shares(program, base, 1), threads=1)),
        "many": Calls(lambda base: verifier.hash_shares(program, _shares(program, base, SHARES_AT_ONCE), threads=1)),
    }


def _milliseconds(contenders: Mapping[str, Work], seconds: float) -> dict[str, np.ndarray]:
    """Of a unit of each contender, and of one share of the "many"."""
    ms = {name: 1e3 / timing.rates() for name, timing in time_alternately(contenders, seconds / 2, samples=12).items()}
    return ms | {"many": ms["many"] / SHARES_AT_ONCE}


def _shares(program: Program, first: int, count: int) -> list[Share]:
    """Nonces differ as well as headers, since a design that ignores its header would read the same lines again."""
    return [((first + n).to_bytes(program.design.header_bytes), (first + n * G32) % 2**32) for n in range(count)]


@numba.njit(nogil=True)
def _chase(words: Any, line_mask: int, line: int, trips: int) -> int:
    """Reads that each wait for the one before. The count is mixed in, or the path would close into a short loop."""
    salt = line
    for trip in range(trips):
        line = words[(line & line_mask) * LINE_WORDS] + salt + trip
    return line


def _memory(dataset: Dataset) -> Row:
    script = (
        "import igneum_lab as ig\n"
        f"verifier, program = ig.Verifier(ig.Dataset(cache_log2_words={dataset.cache_log2_words})), ig.generate()\n"
        "for base in range(1000): verifier.hash_warps(program, [base])"
    )
    _, peak = run_cold(["-c", script])
    limit = f"{size_text(4 << dataset.cache_log2_words)} of cache"
    return row("Verifier memory", [peak / 2**20], "MiB", "peak resident size of a whole process", limit, most=512)


def beside_peers(device: Device, case: Case) -> Iterator[Row]:
    """PyPI's `ethash` and `pyfishhash` wrap the C++ references. Each must give our hashes before they are timed."""
    for package, (name, block, peer, first_hash) in _PEERS.items():
        if not importlib.util.find_spec(package):
            yield {"benchmark": f"beside {package}", "detail": "It is not installed. The extra `peers` has it."}
            continue
        design = load_design(name)
        job = design.job(block, bytes(design.header_bytes))
        yield from beside_peer(job, package, partial(peer, importlib.import_module(package)), case.seconds)
        yield _filling(job, package, first_hash)


def _filling(job: Job, package: str, first_hash: str) -> Row:
    """A peer fills its cache at a process's first hash. The time of a process that only imports it is taken off."""
    seconds = []
    for _ in range(_FILLS):
        whole, bare = (run_cold(["-c", f"import {package}; {call}"])[0] for call in (first_hash, ""))
        start = time.perf_counter()
        fill_cache(job.dataset)
        seconds.append((time.perf_counter() - start, whole - bare))
    ours, theirs = np.transpose(seconds)
    detail = f"{np.median(ours):.3g} s for {size_text(4 * job.dataset.cache_words)}"
    name, limit = f"{job.program.design.name}, filling a cache", f"{np.median(theirs):.3g} s"
    return row(name, (theirs, ours), f"× as fast as {package}", detail, limit, least=1)


def beside_peer(job: Job, package: str, peer: Callable[[bytes, int], bytes], seconds: float) -> Iterator[Row]:
    """`peer` gives the hash of a header and a nonce. It has no call for many."""
    program, verifier = job.program, Verifier(job.dataset)
    shares = _shares(program, 1, SHARES_AT_ONCE)
    if verifier.hash_shares(program, shares) != [peer(*share) for share in shares]:
        raise DeviceError(f"the Verifier differs from {package}")
    contenders = _one_and_many(verifier, program) | {"peer": Calls(lambda base: peer(*_shares(program, base, 1)[0]))}
    ms = _milliseconds(contenders, seconds)
    for ours, title, least in ("one", "one share", 1), ("many", "many shares", 2):
        detail, limit = f"{np.median(ms[ours]):.3g} ms each, on one core", f"{np.median(ms['peer']):.3g} ms"
        name = f"{program.design.name}, verifying {title}"
        yield row(name, (ms["peer"], ms[ours]), f"× as fast as {package}", detail, limit, least=least)
