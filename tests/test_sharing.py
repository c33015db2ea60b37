"""One process's threads, forks, interrupts and limits never give a wrong hash, a hang or a leak."""

import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import CLOSED, SMALL, assert_hashes, python

import igneum_lab as ig
from igneum_lab.backends import protocol
from igneum_lab.backends.cpu import engine
from igneum_lab.codegen import emit

PROGRAM = ig.generate("sharing", iterations=2)


def test_threads_on_one_device_get_their_own_hashes(device):
    miner = device.compile(PROGRAM, SMALL)

    def work(n):
        dataset, base = (SMALL, CLOSED)[n % 2], n << 20
        hits = device.search(PROGRAM, dataset, 2**58, base, 4096).hashes
        return [
            ig.fingerprint(a) for a in (device.hash_range(PROGRAM, dataset, base, 4096), miner.hashes(base, 4096), hits)
        ]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(12))) == [*map(work, range(12))]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_the_engine_works_after_a_fork_and_at_exit():
    script = """
import atexit, os, signal, threading, igneum_lab as ig
device, dataset = ig.open_device("cpu"), ig.Dataset(log2_words=10, closed_form=True)
def show(): print(ig.fingerprint(device.hash_range(ig.generate(), dataset, 0, 2**14, threads=3)), flush=True)
show()
holder = threading.Thread(target=device.lock.__enter__); holder.start(); holder.join()
if os.fork() == 0:
    signal.alarm(60); show(); os._exit(0)
os.wait(); device.lock.renew(); atexit.register(show)
"""
    lines = python("-c", script).stdout.split()
    assert (len(lines), len(set(lines))) == (3, 1)


def test_an_interrupted_build_frees_its_memory(monkeypatch):
    made, allocate = [], engine._aligned

    def interrupted(work, *_):
        work(0, 256)
        raise KeyboardInterrupt

    with ig.open_device("cpu").self_test() as device:
        monkeypatch.setattr(engine, "_aligned", lambda *sizes: made.append(allocate(*sizes)) or made[-1])
        monkeypatch.setattr(engine, "spread", interrupted)
        with pytest.raises(KeyboardInterrupt) as kept:
            device.stored(CLOSED)
        words = weakref.ref(made.pop().base)
        assert kept.tb
        assert words() is None
        monkeypatch.undo()
        assert_hashes(device, PROGRAM, CLOSED)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_a_dataset_past_the_process_limit_is_refused():
    script = """
import resource, psutil, igneum_lab as ig
device = ig.open_device("cpu").self_test()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
device.stored(ig.Dataset(closed_form=True))
"""
    assert "DeviceError: the dataset needs 1 GiB" in python("-c", script, check=False).stderr


def test_numpy_integers_are_options(device):
    shape = {"threads": np.int64(2)} if device.backend == "cpu" else {"group": np.int64(32)}
    shortcut = ig.Shortcut(np.float32(0), np.int64(2), np.True_)
    assert (device.hash_range(PROGRAM, SMALL, np.int64(5), np.uint8(64), shortcut=shortcut, **shape)).shape == (64,)


def test_fastest_falls_back_when_the_program_is_too_long_to_unroll(gpu_backend, monkeypatch):
    monkeypatch.setattr(emit, "MAX_UNROLLED_STEPS", 100)
    with ig.open_device(gpu_backend) as device:
        device.is_gpu = True
        assert device.compile(PROGRAM, SMALL, strategy="fastest").details["strategy"] == "direct"


def test_launches_are_paced_by_the_wall_clock(monkeypatch):
    clock = iter(np.arange(100) * 0.2)
    monkeypatch.setattr(protocol.time, "perf_counter", lambda: next(clock))
    pace, sizes = protocol.Pace(32, 2**20), []
    for _, size in pace.split(128):
        with pace.timing(size):
            sizes.append(size)
    assert sizes == [32] * 4


def test_after_compiling_ahead_only_a_second_cold_kernel_compiles(gpu_backend, monkeypatch):
    with ig.open_device(gpu_backend) as device:
        device.is_gpu = True
        device.compile_ahead([(PROGRAM, SMALL, {})])
        monkeypatch.setattr(device.runtime, "compile", None)
        for _ in range(2):
            assert (device.hash_range(PROGRAM, SMALL, count=32) == ig.Reference(SMALL).hash_warps(PROGRAM, [0])).all()
        assert device.compile(PROGRAM, SMALL, cold=True).compile_ms > 0
        with pytest.raises(TypeError, match="not callable"):
            device.compile(PROGRAM, SMALL, cold=True)


def test_compiling_ahead_readies_the_judge_of_each_machine(opencl):
    opencl.self_test().is_gpu = True
    programs = [ig.IGNEUM.replace(registers=registers, iterations=1).program("judged") for registers in (16, 32)]
    engine.compiled_stages.cache_clear()
    opencl.compile_ahead([(program, SMALL, {}) for program in programs])
    assert engine.compiled_stages.cache_info().currsize == len(programs)


def test_one_slow_compile_goes_on_behind_the_others(opencl, monkeypatch):
    opencl.self_test().is_gpu = True
    slow, released, build = ig.generate("slow", iterations=1), threading.Event(), opencl.hash_kernel

    def hash_kernel(program, *rest):
        assert program != slow or released.wait(60)
        return build(program, *rest)

    monkeypatch.setattr(opencl, "hash_kernel", hash_kernel)
    monkeypatch.setattr("igneum_lab.backends.gpu.device.core_count", lambda: 4)
    monkeypatch.setattr("igneum_lab.common.threads.core_count", lambda: 4)
    refused = {"exchange": "intel", "group": 64}
    opencl.compile_ahead([(slow, SMALL, {}), (PROGRAM, SMALL, {}), (PROGRAM, SMALL, refused)])
    assert_hashes(opencl, PROGRAM, SMALL)
    with pytest.raises(ig.DeviceError, match="intel"):
        opencl.compile(PROGRAM, SMALL, **refused)
    released.set()
    assert_hashes(opencl, slow, SMALL)
