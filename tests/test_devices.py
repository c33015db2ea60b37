"""Devices that are absent, too small, wrong or stuck."""

import gc
import os
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support import CLOSED, EVERY_OP, SMALL, assert_hashes, python

import igneum_lab as ig
from igneum_lab.backends.gpu import runtime
from igneum_lab.checks.faults import FAULTS, Fault


def test_with_no_drivers_import_works_and_absences_are_explained():
    script = """
import sys
sys.modules["cupy"] = sys.modules["pyopencl"] = None
import igneum_lab as ig
print(ig.devices().to_csv())
print(ig.open_device("auto").name)
ig.open_device("cuda")
"""
    done = python("-c", script, check=False)
    assert "install the cuda extra" in done.stdout
    assert "pip install pyopencl" in done.stdout
    assert done.stdout.endswith("cpu\n")
    assert "device 'auto' chose cpu" in done.stderr
    assert "DeviceError: cuda needs CuPy" in done.stderr


def test_no_opencl_platform(opencl, monkeypatch):
    monkeypatch.setattr("pyopencl.get_platforms", list)
    assert "OCL_ICD_VENDORS" in ig.devices().set_index("device").loc["opencl", "note"]


def test_a_named_device_is_never_swapped(opencl):
    with pytest.raises(ig.DeviceError, match="no opencl:99"):
        ig.open_device("opencl:99")
    with pytest.raises(ValueError, match="device must be"):
        ig.open_device("gpu")
    assert ig.open_device(" CPU ").name == "cpu"


def test_small_then_too_large_then_small_again(backend):
    with ig.open_device(backend) as device:
        assert_hashes(device, EVERY_OP, SMALL)
        device.max_buffer = 2**27
        with pytest.raises(ig.DeviceError, match=r"needs 1 GiB .* largest buffer is 128 MiB"):
            device.hash_range(EVERY_OP, replace(SMALL, log2_words=28))
        assert_hashes(device, EVERY_OP, SMALL)


def test_closing_frees_memory(backend):
    with ig.open_device(backend) as device:
        assert_hashes(device, EVERY_OP, CLOSED)
        stored = weakref.ref(device.stored(CLOSED))
    gc.collect()
    assert stored() is None
    with pytest.raises(ig.DeviceError, match="closed"):
        device.hash_range(EVERY_OP, CLOSED)


def test_closing_frees_even_what_a_miner_holds(gpu_backend):
    with ig.open_device(gpu_backend) as device:
        miner = device.compile(EVERY_OP, replace(CLOSED, log2_words=24))
        assert device.runtime.allocated >= 2**26
    assert device.runtime.allocated == 0
    with pytest.raises(ig.DeviceError, match="closed"):
        miner.launch(0, 32)


def test_an_upload_is_a_copy(gpu_backend, device):
    array = np.arange(2**20, dtype=np.uint32)
    buffer = device.runtime.upload(array)
    array[:] = 0
    assert (device.runtime.download(buffer, np.uint32, 0, 2**20) == np.arange(2**20)).all()


def test_two_cold_compiles_both_really_compile(gpu_backend, monkeypatch):
    with ig.open_device(gpu_backend) as device:
        device.compile(EVERY_OP, CLOSED)
        sources, original = [], device.runtime.compile
        monkeypatch.setattr(device.runtime, "compile", lambda text: sources.append(text) or original(text))
        for cold in (True, False, True):
            device.compile(EVERY_OP, CLOSED, cold=cold)
    kernels = [text.rpartition("KERNEL ")[2] for text in sources]  # code, since drivers ignore comments
    assert len(kernels) == len(set(kernels)) == 2


def test_a_wrong_device_fails_its_self_test(gpu_backend):
    with ig.open_device(gpu_backend) as device:
        device.exchanges[:-1] = []
        device.plant(FAULTS["wrong mulhi"])
        with pytest.raises(ig.DeviceError, match=r"failed its self-test.*bisect"):
            device.hash_range(EVERY_OP, SMALL)


def test_sub_groups_of_16_use_local_memory(shuffling):
    shuffling.plant(Fault(r"__kernel __attribute__", r"__attribute__((intel_reqd_sub_group_size(16))) \g<0>"))
    with pytest.warns(UserWarning, match="falls back to"):  # PoCL still reports 32, so the self-test must catch it
        assert shuffling.compile(EVERY_OP, SMALL).details["exchange"] == "local"
    assert_hashes(shuffling, EVERY_OP, SMALL)


@pytest.mark.parametrize("width", [16, 64])
def test_the_width_is_read_from_each_built_kernel(shuffling, monkeypatch, width):
    assert shuffling.compile(EVERY_OP, SMALL).details == {
        "strategy": "direct",
        "group": 32,
        "exchange": "khr",
        "sub_group": 32,
    }
    assert shuffling.compile(EVERY_OP, SMALL, group=64).details["exchange"] == "local"
    assert_hashes(shuffling, EVERY_OP, SMALL, count=96, group=64)
    monkeypatch.setattr(shuffling.runtime, "describe", lambda kernel, group: {"sub_group": width})
    assert shuffling.compile(EVERY_OP, SMALL).details["exchange"] == "local"
    with pytest.raises(ig.DeviceError, match=f"sub-groups have {width}"):
        shuffling.compile(EVERY_OP, SMALL, exchange="khr")


def test_wrong_shuffles_fall_back_to_local_memory(shuffling):
    shuffling.plant(Fault(r"sub_group_shuffle_xor\(x, m\)", r"sub_group_shuffle_xor(x, 1u)"))
    with pytest.warns(UserWarning, match="gave wrong hashes") as warned:
        assert_hashes(shuffling, EVERY_OP, SMALL)
    assert "falls back to local memory" in str(warned[-1].message)


def test_driver_errors_and_hangs_name_the_device_and_step(opencl, monkeypatch):
    with pytest.raises(ig.DeviceError, match=r"(?s)opencl:0 .* while loading absent.*restart the Jupyter kernel"):
        opencl.runtime.kernel(opencl.runtime.compile("__kernel void present() {}"), "absent")
    monkeypatch.setattr(runtime, "HUNG_SECONDS", 0.01)
    with pytest.raises(ig.DeviceError, match=r"(?s)while hashing: no answer.*restart the Jupyter kernel"):
        opencl.runtime._wait(lambda: False, "hashing")


def test_cpu_needs_no_compiler_and_a_verifier_no_pandas():
    script = """
import sys, igneum_lab as ig
ig.Verifier(ig.Dataset(cache_log2_words=10)).hash_warps(ig.generate(), [0])
assert not {"pandas", "pyopencl", "numba"} & set(sys.modules)
"""
    assert python("-c", script, env=os.environ | {"PATH": ""}).returncode == 0
