"""The soak: planted faults, what it blames, its stored run, and its command."""

import argparse
import importlib
import json
import math
from contextlib import closing
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from fake_drivers import install_cupy, install_nvml
from hypothesis import given
from hypothesis import strategies as st
from support import CLOSED, SMALL

import igneum_lab as ig
from igneum_lab.backends.cpu.device import CpuDevice
from igneum_lab.backends.gpu.runtime import Buffer
from igneum_lab.backends.protocol import checksums
from igneum_lab.codegen import emit
from igneum_lab.commands import bench_command
from igneum_lab.commands.soak import duration
from igneum_lab.experiments import soak
from igneum_lab.experiments.soak import session
from igneum_lab.experiments.soak.session import Allowance, DatasetWatch, Repeater, Soak
from igneum_lab.present import plots

QUICK = ig.Program([ig.Instruction("load", 0, 1), ig.Instruction("add", 2, 0)], iterations=1)
FLIP = "KERNEL flip(GLOBAL u32* words, u32 at) { if (THREAD == 0u) words[at] ^= 0x2000u; }"


@pytest.fixture(autouse=True)
def _short_launches(monkeypatch):
    monkeypatch.setattr(session, "LARGEST_LAUNCH", 2**20)
    monkeypatch.setattr("igneum_lab.backends.protocol.LAUNCH_SECONDS", 0.02)
    monkeypatch.setattr(session, "PROBE_SECONDS", 0.005)


@pytest.fixture
def fresh(backend):
    with ig.open_device(backend) as device:
        yield device.skip_self_test()


def flip(device, where, word):
    """Flip a bit of an array or a GPU's buffer, behind the library's back."""
    if not isinstance(where, Buffer):
        where.view(np.uint32)[word] ^= 0x2000
        return
    prelude = emit.render("prelude.j2", dialect=device.backend, pack=False, group=32, exchange=0)
    device.runtime.enqueue(device.runtime.kernel(device.module(prelude + FLIP), "flip"), 32, 32, where, word)
    device.runtime.finish("flipping")


def flip_hash(device, miner, place):
    flip(device, miner.output.hashes if device.backend == "cpu" else miner.output.buffer, 2 * place)


def flip_word(device, dataset, word):
    stored = device.stored(dataset)
    flip(device, stored.array if device.backend == "cpu" else stored.buffer, word)


def after_launches(monkeypatch, kind, fault):
    """Call `fault(device, miner, count)` after each launch of a miner on this kind of device."""
    original = kind.compile

    def compile_faulty(device, *arguments, **options):
        miner = original(device, *arguments, **options)
        launch = miner.launch

        def faulty(base, count):
            seconds = launch(base, count)
            fault(device, miner, count)
            return seconds

        miner.launch = faulty
        return miner

    monkeypatch.setattr(kind, "compile", compile_faulty)


def intervals(soaking, until):
    """Rows of one round each, until they satisfy the condition, and then a last one."""
    rows = [soaking.interval(QUICK, 0, last=False)]
    while not until(pd.DataFrame(rows)):
        assert len(rows) < 2000
        rows.append(soaking.interval(QUICK, 0, last=False))
    return pd.DataFrame([*rows, soaking.interval(QUICK, 0, last=True)])


def test_it_catches_one_hash_in_ten_million(fresh, monkeypatch):
    mined, strikes = [0], []

    def fault(device, miner, count):
        mined[0] += count
        if mined[0] // 10**7 > len(strikes):
            strikes.append(mined[0])
            flip_hash(device, miner, count - 1 - mined[0] % 10**7 % min(count, 1000))

    after_launches(monkeypatch, type(fresh), fault)
    with closing(Soak(fresh, SMALL, QUICK)) as soaking:
        rows = intervals(soaking, lambda rows: len(strikes) >= 3)
    assert rows["errors"].sum() == rows["wrong_hashes"].sum() == len(strikes)
    assert 0.5 * mined[0] < rows["compared"].sum() <= mined[0] == rows["hashes"].sum()
    assert rows["fault"].iloc[-1] == "arithmetic"
    assert rows["mhash_s"].notna().tolist() == rows["verified"].tolist() == (rows["errors"] == 0).tolist()


def test_it_catches_a_word_that_flips_in_mid_run_and_mends_it(fresh):
    with closing(Soak(fresh, SMALL, QUICK)) as soaking:
        before = soaking.interval(QUICK, 0, last=False)
        flip_word(fresh, SMALL, 12345)
        during, after = (soaking.interval(QUICK, 0, last=True) for _ in range(2))
    assert (before["errors"], before["fault"], during["wrong_words"], after["errors"]) == (0, "", 1, 0)
    assert (during["fault"], after["fault"]) == ("memory", "memory")
    assert "dataset word 12345 is" in during["detail"]


def test_a_hash_that_is_never_written_is_an_error():
    with ig.open_device("cpu") as device:
        repeater = Repeater(miner := device.compile(QUICK, SMALL))
        repeater.pace.largest = repeater.pace.size
        assert not repeater.round(0).wrong_hashes
        miner.launch = lambda base, count: 0
        assert repeater.round(0).wrong_hashes or repeater.round(0).wrong_hashes


def test_a_scan_sees_every_block(fresh):
    dataset = ig.Dataset(log2_words=18, closed_form=True)
    watch = DatasetWatch(fresh, dataset)
    assert not watch.scan().wrong_words
    for word in (0, 2**15 - 1, 2**17 + 33, 2**18 - 1):
        flip_word(fresh, dataset, word)
    assert (watch.scan().wrong_words, watch.scan().stored) == (4, True)
    tiny = ig.Dataset(log2_words=5, closed_form=True)
    assert (fresh.checksums(tiny) == checksums(fresh.stored(tiny).read(0, 32))).all()


def test_a_misread_is_an_error_though_the_words_are_right(monkeypatch):
    with ig.open_device("cpu") as device:
        watch, sums = DatasetWatch(device, CLOSED), device.checksums(CLOSED)
        sums[3] += 1
        monkeypatch.setattr(device, "checksums", lambda dataset: sums)
        assert (watch.scan().wrong_words, watch.scan().stored) == (1, False)


@pytest.mark.parametrize(
    ("only_with_reads", "fault", "words"), [(True, "memory", "only when"), (False, "arithmetic", "even with")]
)
def test_the_control_tells_faulty_reads_from_faulty_arithmetic(monkeypatch, only_with_reads, fault, words):
    def strike(device, miner, count):
        if not (only_with_reads and miner.dataset.closed_form):
            flip_hash(device, miner, count // 2)  # one thread is always wrong

    monkeypatch.setattr(session, "LARGEST_LAUNCH", 2**14)
    after_launches(monkeypatch, CpuDevice, strike)
    with ig.open_device("cpu") as device, closing(Soak(device, SMALL, QUICK)) as soaking:
        last = intervals(soaking, lambda rows: len(rows) > 9).iloc[-1]
    assert (last["fault"], words in last["diagnosis"]) == (fault, True)


@pytest.mark.parametrize("kind", ["warp", "hit"])
def test_the_cpu_catches_what_both_launches_agree_on(monkeypatch, kind):
    def strike(device, miner, count):
        hashes = miner.output.hashes[:count]
        if kind == "warp":
            hashes ^= np.uint64(1)
        else:
            hashes[hashes < 2**55] = 0  # false wins, in one warp of 16

    after_launches(monkeypatch, CpuDevice, strike)
    with ig.open_device("cpu") as device:
        repeater = Repeater(device.compile(QUICK, SMALL))
        repeater.pace.size = 2**16
        assert not repeater.round(0).wrong_hashes
        assert all("differs from the CPU's" in repeater.round(1).detail for _ in range(5))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50), st.floats(1e-4, 0.5))
def test_a_check_keeps_to_its_share(gaps, cost):
    allowance, elapsed = Allowance(0.02), 0
    allowance.last = cost
    for gap in gaps * 100:
        elapsed += gap
        if allowance.permits(elapsed):
            allowance.charge(cost)
            elapsed += cost
        assert allowance.spent <= 0.02 * elapsed
    assert allowance.spent or elapsed < cost / 0.02 + 1e-9


@given(st.floats(0.1, soak.LONGEST), st.integers(1, 10**5))
def test_the_schedule_fills_the_time_with_short_epochs(seconds, epochs):
    plan = soak.schedule(seconds, epochs)
    count = plan[-1][0] + 1
    assert plan[-1][1] == pytest.approx(seconds)
    assert all(a[1] < b[1] and b[0] - a[0] in (0, 1) for a, b in pairwise(plan))
    assert seconds / count <= soak.LONGEST_EPOCH + 1e-9
    assert count >= min(epochs, int(seconds), 100)
    assert len(plan) < 25_000


def test_durations():
    typed = ["30s", "10m", "2h", "1.5H", " 10 min ", "1h30m", "2 hours", ".5s"]
    assert [duration(text) for text in typed] == [30, 600, 7200, 5400, 600, 5400, 7200, 0.5]
    for text in ("", "10", "0s", "-5m", "10ms", "1,5h", "1h30", "ten minutes", "8d", "1e9s", "9" * 500 + "s"):
        with pytest.raises(argparse.ArgumentTypeError, match="must be"):
            duration(text)


def test_error_rates_against_tables_of_poisson_limits():
    assert [*soak.error_rate(0, 10**9).values()] == pytest.approx([0, 0, 2.996], abs=1e-3)
    assert [*soak.error_rate(10, 10**10).values()] == pytest.approx([1, 0.4795, 1.8390], abs=1e-4)
    assert math.isnan(soak.error_rate(0, 0)["per_billion_high"])


@pytest.fixture
def command(tmp_path, capsys):
    def call(*more):
        small = ["--device=cpu", "--closed-form", "--dataset-log2=14", f"--results-dir={tmp_path}"]
        return bench_command.main([*small, *more]), *capsys.readouterr()

    return call


def test_the_command_stores_runs_that_pool_and_plot(command, tmp_path, monkeypatch):
    status, out, _ = command("--soak=1s", "--run-name=first")
    assert (status, out.splitlines()[-2:]) == (0, ["SOAK: PASS", "OVERALL: PASS"])
    for part in (
        "compared so far",
        "and 2 epochs",
        "95% upper bound",
        "its own read limit",
        "no published or predicted",
    ):
        assert part in out
    status, _, err = command("--soak=1s", "--run-name=first")
    assert (status, "Use another run_name" in err) == (2, True)
    after_launches(monkeypatch, CpuDevice, lambda device, miner, count: flip_hash(device, miner, count // 2))
    status, out, err = command("--soak=0.1s", "--json")
    assert (status, json.loads(out)["soak"]["fault"], err.endswith("OVERALL: FAIL\n")) == (1, "arithmetic", True)

    table = ig.load_results(tmp_path, "soak")
    by_run, [whole] = soak.summary(table, "run_name"), soak.summary(table).to_dict("records")
    assert (table["complete"].all(), sorted(by_run["errors"] > 0)) == (True, [False, True])
    assert (whole["runs"], whole["compared"], whole["errors"]) == (2, table["compared"].sum(), table["errors"].sum())
    assert all(figure._repr_png_() for figure in (plots.soak.history(table), plots.soak.pooled(table, "run_name")))


@pytest.mark.parametrize(
    ("stop", "status", "words"),
    [(KeyboardInterrupt(), 130, "OVERALL: STOPPED"), (ig.DeviceError("it fell off the bus"), 1, "fell off")],
)
def test_ctrl_c_or_a_lost_driver_ends_it_with_the_report_so_far(command, tmp_path, monkeypatch, stop, status, words):
    step, steps = Soak._step, iter(range(100))

    def stopping(self, **settings):
        if next(steps) == 2:
            raise stop
        step(self, **settings)

    monkeypatch.setattr(Soak, "_step", stopping)
    got, results, out = command("--soak=2h", "--json")
    assert (json.loads(results)["passed"], "PASS" in out) == (False, False)
    table = ig.load_results(tmp_path, "soak")
    assert (got, words in out, "stopped before its end" in out) == (status, True, True)
    assert f"in {table['compared'].sum():,} hashes compared" in out
    assert (table["compared"].sum() > 0, table["complete"].any()) == (True, False)


def test_a_listed_card_gets_its_figures_and_its_sensors(tmp_path, monkeypatch):
    opened = CpuDevice.__init__

    def as_card(self):
        opened(self)
        self.model, self.pci_address, self.is_gpu = "NVIDIA GeForce RTX 4090", "0000:ff:1f.7", True
        self.memory_bytes = 24 * 2**30

    monkeypatch.setattr(CpuDevice, "__init__", as_card)
    install_nvml(monkeypatch, PowerUsage=250_000, Temperature=83, CurrentClocksEventReasons=0x20)
    rows = soak.run("cpu", ig.IGNEUM.replace(iterations=1, log2_words=14, closed_form=True), 0.1, results_dir=tmp_path)
    said = str(soak.answer(rows))
    for part in ("predicted for these programs on the RTX 4090", "published 70.6", "250 W", "83 °C", "interval: temp"):
        assert part in said
    assert len(plots.soak.history(ig.load_results(tmp_path, "soak")).axes) == 4


@pytest.mark.parametrize("flags", [["--soak=1s"], ["--edge"], []])
@pytest.mark.parametrize("capability", [86, 61], ids=["will not open", "cannot compile"])
def test_auto_never_passes_on_cpu_in_place_of_a_card(command, monkeypatch, flags, capability):
    def busy(*_):
        raise ig.DeviceError("cuda:0 is busy")

    install_cupy(monkeypatch, capability)
    monkeypatch.setattr(importlib.import_module("igneum_lab.backends.gpu.cuda"), "CudaRuntime", busy)
    status, out, _ = command("--device=auto", *flags)
    assert (status, out.splitlines()[-1]) == (1, "OVERALL: FAIL")
    assert f"cuda:0 (GeForce {capability}) cannot be checked" in out
