"""Choosing a device on machines with several GPUs, old ones, or broken drivers."""

import os
import sys
from types import SimpleNamespace

import pytest
from fake_drivers import Card, Platform, install_cupy, install_nvml, install_platforms
from support import CLOSED, EVERY_OP, FIXTURES, ROOT, assert_hashes, need_program, run

import igneum_lab as ig
from igneum_lab.backends.discovery import open_for_checks, worker_devices
from igneum_lab.backends.gpu.device import GpuDevice
from igneum_lab.backends.gpu.opencl import OLD_POCL, OpenCLRuntime
from igneum_lab.checks.faults import FAULTS

NVIDIA = "cl_nv_device_attribute_query"


@pytest.fixture
def laptop(opencl, monkeypatch):
    """The integrated GPU comes first and claims more memory, and Windows lists the card a second time."""
    install_platforms(
        monkeypatch,
        Platform("vendor", Card("Iris", 16, integrated=True)),
        Platform("OpenCLOn12", Card("Radeon")),
        Platform("vendor", Card("Radeon")),
    )


def test_auto_takes_the_dedicated_card_and_explains(laptop, capsys):
    with ig.open_device("auto") as device:
        assert device.name == "opencl:2"
    said = capsys.readouterr().err
    assert "passed over cuda: cuda needs CuPy" in said
    assert "passed over opencl:0 (Iris): it shares the processor's memory" in said
    assert "passed over opencl:1 (Radeon): it is Windows' layer" in said
    assert (ig.open_device("opencl").name, ig.open_device("opencl:0").model) == ("opencl:2", "Iris")
    assert worker_devices("auto") == worker_devices("opencl") == ["opencl:2"]


def test_workers_go_to_each_twin_once(opencl, monkeypatch):
    def card(name, bus, gib=8):
        return Card(name, gib, extension=NVIDIA, pci_bus_id_nv=bus)

    install_platforms(
        monkeypatch, Platform("vendor", card("old", 1, 4), card("new", 2), card("new", 3), card("new", 3))
    )
    assert sorted(worker_devices("auto")) == ["opencl:1", "opencl:2"]
    assert [worker_devices(name) for name in ("opencl:0", "cpu")] == [["opencl:0"], ["cpu"]]


@pytest.mark.filterwarnings("ignore:.*falls back to local memory")  # as the wrong card does, if it has shuffles
def test_auto_passes_over_a_wrong_card_but_a_check_keeps_it(laptop, monkeypatch, capsys):
    module = GpuDevice.module
    wrong = FAULTS["wrong mulhi"]
    monkeypatch.setattr(GpuDevice, "module", lambda d, text, **k: module(d, text if d.model == "Iris" else wrong(text)))
    assert ig.open_device("auto").model == "Iris"
    assert "passed over opencl:2 (Radeon): opencl:2 (Radeon) failed its self-test" in capsys.readouterr().err
    assert open_for_checks("auto").name == "opencl:2"


def test_a_broken_platform_hides_no_other(opencl, monkeypatch):
    install_platforms(monkeypatch, Platform("Rusty", broken=True), Platform("vendor", Card("Radeon")))
    rows = ig.devices().set_index("device")
    assert rows.loc[["opencl:0", "opencl"], "available"].tolist() == [True, False]
    assert "'Rusty' fails" in rows.loc["opencl", "note"]
    assert_hashes(ig.open_device("opencl"), EVERY_OP, CLOSED)
    with pytest.raises(ig.DeviceError, match="opencl has 1 device"):
        ig.open_device("opencl:1")


def test_a_device_that_cannot_compile_is_not_offered_and_no_pack_is_blamed(opencl, monkeypatch):
    install_platforms(monkeypatch, Platform("vendor", Card("Zen")))
    build = OpenCLRuntime.compile
    monkeypatch.setattr(OpenCLRuntime, "compile", lambda self, source: build(self, "#error unknown target CPU"))
    row = ig.devices().set_index("device").loc["opencl:0"]
    assert (row["available"], OLD_POCL in row["note"], ig.open_device("auto").name) == (False, True, "cpu")
    with pytest.raises(ig.DeviceError, match=OLD_POCL):
        ig.check_pack(FIXTURES / "igneum-program-pack-2", "opencl")


def test_amd_cards_go_by_their_boards(opencl, monkeypatch):
    place = SimpleNamespace(bus=-62, device=0, function=0)  # the driver's field is a signed byte
    amd = {"extension": "cl_amd_device_attribute_query", "topology_amd": place}
    cards = Card("gfx1030", board_name_amd="AMD Radeon RX 6800 XT", **amd), Card("gfx900", board_name_amd="", **amd)
    install_platforms(monkeypatch, Platform("vendor", *cards))
    device = ig.open_device("opencl:0")
    assert (device.model, device.pci_address) == ("AMD Radeon RX 6800 XT", "0000:c2:00.0")
    assert "gfx1030" in device.driver
    assert ig.open_device("opencl:1").model == "gfx900"


def test_a_gtx_10_card_needs_cuda_12(monkeypatch, capsys):
    install_cupy(monkeypatch, 61)
    row = ig.devices().iloc[0]
    assert (row["device"], row["available"], "[cuda12]" in row["note"]) == ("cuda:0", False, True)
    assert ig.open_device("auto").name == "cpu"
    assert "passed over cuda:0 (GeForce 61): NVRTC 13.0 cannot compile for sm_61" in capsys.readouterr().err
    install_cupy(monkeypatch, 61, 86, 86)
    assert sorted(worker_devices("auto")) == ["cuda:1", "cuda:2"]
    install_cupy(monkeypatch, 61, nvrtc=(12, 9))
    assert ig.devices().iloc[0]["available"]


def test_a_cuda_12_driver_is_told_of_its_extra(monkeypatch, capsys):
    install_cupy(monkeypatch, 86, driver=12040)
    assert ig.open_device("auto").name == "cpu"
    assert "[cuda12]" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no make")
@pytest.mark.parametrize(
    ("answer", "extra"),
    [
        ("580.65.06, 8.9", "[cuda13]"),
        ("590.44, 12.0", "[cuda13]"),
        ("580.65.06, 6.1", "[cuda12]"),
        ("580.65.06, 8.6\n580.65.06, 7.0", "[cuda12]"),
        ("550.54.14, 9.0", "[cuda12]"),
        ("515.65.01, 7.5", ""),
        ("NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.", ""),
    ],
)
def test_make_picks_the_extra_by_driver_and_card(tmp_path, answer, extra):
    need_program("make")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    plan = run("make", "-n", "run", f"VENV={tmp_path}/v", cwd=ROOT, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert f'--editable ".{extra}"' in plan.stdout


def test_nvidias_slot_is_a_device_and_a_function(opencl, monkeypatch):
    place = {"pci_domain_id_nv": 0, "pci_bus_id_nv": 3, "pci_slot_id_nv": 0x1E << 3 | 1}
    install_platforms(monkeypatch, Platform("vendor", Card("T4", extension=NVIDIA, **place)))
    assert OpenCLRuntime(0).pci_address == "0000:03:1e.1"


def test_opencl_keeps_to_the_memory_that_other_programs_leave(opencl, monkeypatch):
    install_platforms(monkeypatch, Platform("vendor", Card("T4", extension=NVIDIA, pci_bus_id_nv=3)))
    install_nvml(monkeypatch, HandleByPciBusId="the card", MemoryInfo=SimpleNamespace(free=2**25))
    program = ig.Program([ig.Instruction("load", dst=1, src=0), ig.Instruction("load", dst=2, src=1)], "two", 1)
    with ig.open_device("opencl:0").skip_self_test() as device:
        assert_hashes(device, program, CLOSED, strategy="sorted")
        assert device.compile(program, CLOSED, strategy="sorted").details["batch_bytes"] <= 2**25
        with pytest.raises(ig.DeviceError, match="has free only 32 MiB"):
            device.stored(ig.Dataset(log2_words=24, closed_form=True))
