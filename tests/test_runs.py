"""The runner and the store: resume, damage, and tables that lose nothing."""

import datetime
import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, NASTY, SMALL

import igneum_lab as ig
from igneum_lab.runs import runner, values, workers

POINTS = [{"n": n} for n in range(5)]


def square(device, n):
    return {"square": n * n, "pid": os.getpid()}


def start(folder, name="r", **settings):
    return ig.Run("x", device="cpu", run_name=name, results_dir=folder, **settings)


def finished(folder, name="r"):
    with start(folder, name) as run:
        run.sweep(square, POINTS)
    return run.path


def test_rows_describe_their_point_and_machine(tmp_path):
    point = {"program": ig.generate(NASTY, 10, 50), "dataset": SMALL, "n": 3}
    with start(tmp_path, NASTY) as run:
        table = run.sweep(lambda device, **_: [{"a": 1}, {"a": None}], [point], "t")
    loaded = ig.load_results(tmp_path, "x")
    pd.testing.assert_frame_equal(loaded.drop(columns="complete"), table)
    wanted = {
        "seed": NASTY,
        "run_name": NASTY,
        "load_weight": 10,
        "dataset_log2": 14,
        "n": 3,
        "device": "cpu",
        "complete": True,
    }
    assert loaded.iloc[0][list(wanted)].to_dict() == wanted
    assert run.path.parent == tmp_path


def test_without_a_name_a_run_is_fresh(tmp_path):
    assert finished(tmp_path, "") != finished(tmp_path, "")
    assert len(ig.load_results(tmp_path, "x")) == 10


def test_fresh_runs_of_one_second_stay_apart_though_32_random_bits_agree(tmp_path, monkeypatch):
    """Two that shared a name would be one run, and the second would return the first's rows."""
    now, draws = datetime.datetime.now(datetime.UTC), itertools.count()
    clock = SimpleNamespace(UTC=datetime.UTC, datetime=SimpleNamespace(now=lambda _: now))
    monkeypatch.setattr(runner, "datetime", clock)
    monkeypatch.setattr(runner.secrets, "token_hex", lambda size: f"{0:08}{next(draws):02x}{0:032}"[: 2 * size])
    assert finished(tmp_path, "") != finished(tmp_path, "")


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_run_that_is_stopped_resumes(tmp_path, monkeypatch, name):
    cell = """
import os, signal, time, igneum_lab as ig
def square(device, n):
    if n == 2 and "STOP_WITH" in os.environ:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.kill(os.getpid(), getattr(signal, os.environ["STOP_WITH"]))
        time.sleep(60)
    return {"square": n * n, "pid": os.getpid(), "known": str(n) in {"a", "b", "c", "0"}}
with ig.Run("x", device="cpu", run_name=os.environ.get("RESUME", "")) as run:
    run.sweep(square, [{"n": n} for n in range(5)])
"""
    monkeypatch.chdir(tmp_path)
    stopping = os.environ | {"STOP_WITH": name}
    printed = subprocess.run([sys.executable, "-c", cell], env=stopping, capture_output=True, text=True).stderr
    assert ig.load_results(experiment="x")[["n", "complete"]].values.tolist() == [[0, False], [1, False]]
    monkeypatch.setenv("RESUME", printed.partition("run_name: ")[2].split()[0])
    exec(cell, {})
    table = ig.load_results(experiment="x")
    assert (table["square"].tolist(), table["complete"].all()) == ([0, 1, 4, 9, 16], True)
    assert (table["pid"] == os.getpid()).tolist() == [False, False, True, True, True]


def test_a_run_stopped_between_tables_is_incomplete(tmp_path):
    start(tmp_path).sweep(square, POINTS)
    assert not ig.load_results(tmp_path, "x")["complete"].any()


def test_other_parameters_points_or_programs_are_refused(tmp_path):
    program = ig.generate()
    run = start(tmp_path, parameters={"wide_frac": [25]})
    run.sweep(lambda device, program: {}, [{"program": program}], "t")
    before = run.path.read_bytes()
    with pytest.raises(ValueError, match=r"wide_frac \[25\], not \[50\]"):
        start(tmp_path, parameters={"wide_frac": [50]})
    with pytest.raises(ValueError, match="other points"):
        run.sweep(lambda device, program: {}, [{"program": program.edit(0, rot=1)}], "t")
    assert run.path.read_bytes() == before


@pytest.mark.parametrize("field", workers.IDENTITY)
def test_another_machine_is_refused(tmp_path, field):
    path = finished(tmp_path)
    path.write_text(path.read_text().replace(f'"{field}":"', f'"{field}":"other '))
    with pytest.raises(ValueError, match=f"cannot be resumed: the run has {field} 'other "):
        start(tmp_path)


def test_a_file_torn_anywhere_opens_and_resumes(tmp_path):
    path = finished(tmp_path)
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 61), whole.index(b"\n", 700), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert len(ig.load_results(tmp_path, "x")) == whole[: size + 1].count(b"}]}\n")
        assert path.read_bytes() == whole[:size]
        finished(tmp_path)
        assert ig.load_results(tmp_path, "x")["n"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"index":1', '"index":', "line 4"),
        ("results-1", "results-9", "line 1: the format is"),
        ('"rows"', '"rws"', "line 3: .*rows"),
        ('"worker":{"device":"cpu"}', '"worker":7', "line 3: .*'worker'.*dict"),
        ('"index":1', '"index":true', "line 4: .*'index'.*int"),
        ('"index":1', '"index":5', "line 4: no plan"),
        ('"rows":[', '"rows":[3,', "line 3: .*a list of objects"),
    ],
)
def test_damage_names_the_line(tmp_path, old, new, words):
    path = finished(tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"x\.r\.jsonl, {words}"):
        ig.load_results(tmp_path, "x")


@pytest.mark.parametrize(("separator", "words"), [(b"\r", "not CR alone"), (b" ", "Extra data")])
def test_a_run_on_one_line_is_not_taken_for_a_torn_one(tmp_path, separator, words):
    path = finished(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\n", separator))
    with pytest.raises(ValueError, match=f"line 1: .*{words}"):
        ig.load_results(tmp_path, "x")


def test_copies_from_other_machines_load_together_and_reading_never_writes(tmp_path):
    mine, theirs = finished(tmp_path / "all"), finished(tmp_path / "elsewhere")
    shutil.copy(mine, tmp_path / "all" / "copy.jsonl")
    (tmp_path / "all" / "rig").mkdir()
    (tmp_path / "all" / "rig" / theirs.name).write_text(theirs.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    for path in tmp_path.rglob("*"):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    table = ig.load_results(tmp_path / "all", "x")
    assert (len(table), table["run_id"].nunique()) == (10, 2)
    assert ig.load_results(tmp_path / "all").empty
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    with pytest.raises(FileNotFoundError):
        ig.load_results(tmp_path / "absent")


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    run, synced = start(tmp_path), []

    def fills_at_the_fourth_point(descriptor):
        synced.append(descriptor)
        if len(synced) == 5:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - 20)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fills_at_the_fourth_point)
    with pytest.raises(OSError, match=r"No space left.*the same run_name resumes"):
        run.sweep(square, POINTS)
    monkeypatch.undo()
    assert ig.load_results(tmp_path, "x")["n"].tolist() == [0, 1, 2]
    finished(tmp_path)
    assert ig.load_results(tmp_path, "x")["n"].tolist() == [0, 1, 2, 3, 4]


def test_two_runs_at_once(tmp_path):
    parts = start(tmp_path).stream(square, POINTS)
    next(parts)
    with pytest.raises(ValueError, match="another process is writing"):
        start(tmp_path)
    finished(tmp_path, "other")
    assert len(list(parts)) == 4
    assert ig.load_results(tmp_path, "x").groupby("run_name").size().to_dict() == {"other": 5, "r": 5}


@pytest.mark.parametrize("rows", [2, 300])
def test_an_unverified_row_is_stored_and_fails_the_run(tmp_path, rows):
    with pytest.raises(ig.DeviceError, match=r"1 row\(s\).*bisect"), start(tmp_path) as run:
        run.sweep(lambda device: pd.DataFrame({"verified": np.arange(rows) > 0}), [{}], "t")
    assert len(ig.load_results(tmp_path, "x")) == rows


@pytest.mark.parametrize("rows", [1, 300])
def test_hashes_lose_no_bit(tmp_path, rows):
    def point(device, n):
        return pd.DataFrame({"hash": np.full(rows, 2**64 - 1, np.uint64)}) if n else {"other": 2**63 + 1}

    with start(tmp_path) as run:
        ig.export_csv(run.sweep(point, POINTS[:2]), tmp_path / "t.csv")
    for table in (ig.load_results(tmp_path, "x"), pd.read_csv(tmp_path / "t.csv")):
        assert (table["other"][0], table["hash"][1]) == ("0x8000000000000001", "0xffffffffffffffff")


def test_a_missing_part_is_named(tmp_path):
    start(tmp_path).sweep(lambda device: pd.DataFrame({"a": range(300)}), [{}], "t")
    next(tmp_path.rglob("*.parquet")).unlink()
    with pytest.raises(ValueError, match=r"t-000000\.parquet, which is missing"):
        ig.load_results(tmp_path, "x")


@given(st.recursive(st.none() | st.text() | st.floats() | st.integers(-(2**53), 2**64 - 1), st.lists))
def test_stored_values_are_strict_json(value):
    assert json.loads(json.dumps(values.plain(value), allow_nan=False)) == values.plain(value)


def test_csv_keeps_text_as_text(tmp_path):
    ig.export_csv(
        pd.DataFrame({"seed": [NASTY, "@x", "火\r"], "ratio": -1.5, "samples": [[1, 2]] * 3}), tmp_path / "t.csv"
    )
    assert pd.read_csv(tmp_path / "t.csv").values.tolist() == [
        [seed, -1.5, "[1, 2]"] for seed in ("'" + NASTY, "'@x", "火\r")
    ]


def test_the_released_format_still_opens():
    table = ig.load_results(FIXTURES / "igneum-results-1", "fixture")
    assert (len(table), table["complete"].all(), table["run_name"][0]) == (258, True, "released")
    rates = table.query("table == 'rates'")
    assert rates[["seed", "verified"]].values.tolist() == [["igneum-genesis", True], ["día/火", True]]
    assert rates["mhash_s"].tolist() == [np.median(samples) for samples in rates["samples"]]
    assert table.query("table == 'census'")["seed"].tolist() == [f"census/{n}" for n in range(256)]


def large(device, n):
    return pd.DataFrame({"v": range(n, n + 256), "when": time.perf_counter_ns()})


def test_no_bit_of_a_part_flips_unseen(tmp_path):
    start(tmp_path).sweep(large, POINTS[:1])
    [part] = tmp_path.rglob("*.parquet")
    whole = part.read_bytes()
    for place in range(0, len(whole), 97):
        part.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"damaged: its checksum differs\. Resume the run 'r'"):
            ig.load_results(tmp_path, "x")


@pytest.mark.parametrize("spoil", [os.remove, lambda part: os.truncate(part, 100)])
def test_a_spoilt_part_is_measured_again(tmp_path, spoil):
    before = start(tmp_path).sweep(large, POINTS[:3])
    spoil(sorted(tmp_path.rglob("*.parquet"))[1])
    with start(tmp_path) as run:
        after = run.sweep(large, POINTS[:3])
    assert after[after["when"] != before["when"]]["n"].tolist() == [1] * 256
    pd.testing.assert_frame_equal(ig.load_results(tmp_path, "x"), after.assign(complete=True))


def test_strays_backups_and_hidden_folders_change_nothing(tmp_path, capsys):
    with start(tmp_path) as run:
        run.sweep(large, POINTS[:2])
    wanted, text = ig.load_results(tmp_path, "x"), run.path.read_text()
    finished(tmp_path / ".Trash" / "files")
    strays = {
        "a backup/x.r.jsonl": text,  # without its parts
        "a.jsonl": text.replace('"index":1', '"index":'),
        "early.jsonl": text[: len(text) // 2],
        "empty.jsonl": "",
        "chat.jsonl": '{"record": "plan", "text": "hello"}\n' * 3,
        "folder.jsonl/notes.jsonl": "\0\1 not JSON\n",
        "._x.r.jsonl": text[1:],
        "y.later.jsonl": text.replace('"x"', '"y"').replace("results-1", "results-9"),
    }
    for name, content in strays.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    pd.testing.assert_frame_equal(ig.load_results(tmp_path, "x"), wanted)
    assert "chat.jsonl: it is not a run" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"chat\.jsonl, line 1"):
        ig.load_results(tmp_path / "chat.jsonl", "x")


def test_an_old_backup_does_not_hide_damage(tmp_path):
    path = finished(tmp_path)
    lines = path.read_text().splitlines(keepends=True)
    (tmp_path / "old.jsonl").write_text("".join(lines[:4]))
    for spoilt in (3, 6):
        path.write_text("".join([*lines[:spoilt], "?", *lines[spoilt:]]))
        with pytest.raises(ValueError, match=f"line {spoilt + 1}"):
            ig.load_results(tmp_path, "x")


def test_an_unknown_name_gets_a_hint(tmp_path, capsys):
    finished(tmp_path)
    with pytest.warns(UserWarning, match="experiment 'y'. It has 'x'"):
        assert ig.load_results(tmp_path, "y").empty
    with pytest.warns(UserWarning, match="no table 'sqare' .* It has 'square'"):
        assert ig.load_results(tmp_path, "x", "sqare").empty
    assert ig.load_results(tmp_path).empty
    assert "experiment 'sweep'. It has 'x'" in capsys.readouterr().err


@pytest.mark.parametrize("in_block", [True, False])
def test_an_interrupted_stream_frees_the_run(tmp_path, in_block):
    def cell(interrupt):
        with start(tmp_path) if in_block else nullcontext(start(tmp_path)) as run:
            parts = run.stream(square, POINTS)
            for _ in parts:
                if interrupt:
                    raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept_by_jupyter:
        cell(interrupt=True)
    cell(interrupt=False)
    assert kept_by_jupyter.traceback
    assert ig.load_results(tmp_path, "x")["n"].tolist() == [0, 1, 2, 3, 4]


def test_a_run_can_be_written_while_its_stream_is_read(tmp_path):
    with start(tmp_path) as run:
        for rows in run.stream(square, POINTS):
            run.record(f"after {rows['n'][0]}", {"twice": 2 * rows["square"][0]})
    table = ig.load_results(tmp_path, "x")
    assert (table["twice"].sum(), table["square"].sum(), table["complete"].all()) == (60, 30, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((POINTS, square), "a function and then its points"), ((square, [1, 2]), "each point must be a dict")],
)
def test_a_sweep_names_what_is_wrong_with_its_arguments(tmp_path, arguments, words):
    with pytest.raises(TypeError, match=words):
        start(tmp_path).sweep(*arguments)
