"""What every layer shares: writing files, sealing folders, threads and children."""

import json
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import igneum_lab as ig
from igneum_lab.common import arguments, children, files, status, threads

OLD, NEW = {"a": "1", "b": "2", "gone": "3"}, {"a": "4", "b": "5", "added": "6"}


def texts(folder):
    return {path.name: path.read_text() for path in files.contents(folder)}


def test_a_failed_write_keeps_the_earlier_file_and_names_it(tmp_path):
    path = files.write_file(tmp_path / "t.txt", "earlier\r\n")

    def fill_the_disk():
        with files.drafting(path) as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device", str(draft))

    with pytest.raises(OSError, match=r"cannot write .*t\.txt: No space left on device$"):
        fill_the_disk()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier\r\n")


def test_a_place_that_cannot_be_written_is_refused_early(tmp_path):
    (tmp_path / "file").touch()
    for path, folder in ((tmp_path, False), (tmp_path / "absent/t", False), (tmp_path / "file/below", True)):
        with pytest.raises(OSError, match="cannot write"):
            files.require_writable(path, folder=folder)
    files.require_writable(tmp_path / "absent/below", folder=True)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("move", range(7))
def test_a_writer_that_is_killed_at_any_move_leaves_a_whole_folder(tmp_path, ending, move):
    files.write_folder(tmp_path, OLD)
    if not (pid := os.fork()):
        rename, moves = Path.rename, iter(range(9))

        def rename_or_die(*paths):
            if next(moves) == move:
                signal.raise_signal(getattr(signal, ending))
            rename(*paths)

        try:
            Path.rename = rename_or_die
            files.write_folder(tmp_path, NEW)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -getattr(signal, ending)
    if ending == "SIGTERM":
        assert {path.name for path in tmp_path.iterdir()} == set(NEW)
    assert texts(tmp_path) == (OLD if ending == "SIGKILL" and move < 4 else NEW)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_draft_in_use_is_not_taken_for_a_leftover(tmp_path):
    with files.drafting(tmp_path / "slow") as draft:
        draft.write_text("1")
        files.write_file(tmp_path / "quick", "2")
    assert texts(tmp_path) == {"slow": "1", "quick": "2"}


@pytest.mark.parametrize("edited", ["a", "m.json", "theirs"])
def test_only_an_unedited_export_is_replaceable(tmp_path, edited):
    files.write_folder(tmp_path, files.sealed(OLD | {"m.json": json.dumps({files.SEAL_KEY: ""})}, "m.json"))
    (tmp_path / "built").touch()
    files.require_replaceable(tmp_path, "kit", "m.json", lambda path: path.name == "built")
    with (tmp_path / edited).open("a") as file:
        file.write(" ")
    with pytest.raises(FileExistsError, match="other than a kit"):
        files.require_replaceable(tmp_path, "kit", "m.json", lambda path: path.name == "built")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"a = ", "not TOML"), (b"\xff", "not TOML"), (b"#" * 2**17, "limit")]
)
def test_bad_toml_is_refused_with_its_name(tmp_path, content, cause):
    with pytest.raises(ValueError, match=f"t.toml.*{cause}"):
        files.load_toml(files.write_file(tmp_path / "t.toml", content), "facts", dict)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("No such file: '/t/first second/my very own secret coin/b.txt' here", "No such file: 'b.txt' here"),
        ("the file /home/a b/c d/d.py, line 3, at 1 GB/s", "the file d.py, line 3, at 1 GB/s"),
        (r"cannot open 'C:\\Users\\A B\\d.py' or C:\Users\A B\e.py", "cannot open 'd.py' or e.py"),
        ("seed 'audit/3' has 1/2 of 5 Mhash/s, and a / b", "seed 'audit/3' has 1/2 of 5 Mhash/s, and a / b"),
    ],
)
def test_folders_are_hidden_and_other_text_stays(text, shown):
    assert files.without_folders(text) == shown


def test_a_close_name_is_suggested():
    assert [arguments.did_you_mean(name, ["seed"]) for name in ("sede", 7)] == [" Did you mean seed?", ""]


def test_each_keeps_the_order_and_raises_a_failure():
    assert threads.each(lambda n: n * n, range(9), 3) == [n * n for n in range(9)]
    assert threads.each(str, []) == []
    with pytest.raises(ZeroDivisionError):
        threads.each(lambda n: 1 / n, range(-4, 4), 3)


def test_closing_a_child_ends_what_it_started():
    sleep = "[sys.executable, '-c', 'import time; time.sleep(60)']"
    script = f"import subprocess as s, sys; print(s.Popen({sleep}, start_new_session=True).pid, flush=True); input()"
    with children.Child([sys.executable, "-c", script]) as child:
        grandchild = psutil.Process(int(child.output.readline()))
    _, alive = psutil.wait_procs([grandchild], 0.5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_command_gives_its_status_or_times_out():
    assert children.run([sys.executable, "-c", r"exit('a\x1b')"]) == (1, "a?")
    with pytest.raises(TimeoutError):
        children.run([sys.executable, "-c", "import time; time.sleep(60)"], 0.1)


def test_a_parcel_takes_a_design_files_rule_to_another_process(tmp_path):
    (tmp_path / "parcels_helper.py").write_text("def even(program): return program.loads_per_hash < 100")
    text = "import igneum_lab as ig, parcels_helper\nmine = ig.IGNEUM.replace(accept=lambda p: parcels_helper.even(p))"
    design = ig.load_design(files.write_file(tmp_path / "d.py", text))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).program('odd').digest)"
    with children.Child([sys.executable, "-c", script]) as child:
        printed, _ = child.process.communicate(children.parcel(design))
        assert printed.decode().strip() == design.program("odd").digest, child.error_tail()


def test_a_parcel_keeps_a_function_that_a_worker_must_trace_again():
    design = ig.IGNEUM.replace(finish=lambda r, *_: [sum(r), r[-1]])
    assert pickle.loads(children.parcel(design)).replace(registers=16) == design.replace(registers=16)


def test_threads_share_one_delayed_progress_bar(monkeypatch):
    made, make, together = [], status._bar, threading.Barrier(4)

    def slowly(*arguments, **manner):
        made.append(make(*arguments, **manner))
        time.sleep(0.05)
        return made[-1]

    monkeypatch.setattr(status, "_bar", slowly)
    with status.progress("work", 0, 4, delay=0.2) as advance:
        time.sleep(0.2)
        threads.each(lambda _: (together.wait(60), advance()), range(4), threads=4)
    assert len(made) == 1


def test_an_interrupt_drops_the_tasks_that_have_not_begun():
    def interrupted(tasks):
        with threads.on_all_cores() as start:
            tasks += [start(time.sleep, 0.02) for _ in range(2000)]
            raise KeyboardInterrupt

    tasks = []
    with pytest.raises(KeyboardInterrupt):
        interrupted(tasks)
    assert tasks[-1].cancelled()
    assert all(task.done() for task in tasks)
