"""The one sweep runner: store, resume, progress and Dask, for any function of a device."""

import datetime
import os
import secrets
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Self
from weakref import WeakValueDictionary

import pandas as pd
from filelock import FileLock, Timeout

from ..backends.device import Device
from ..backends.protocol import DeviceError
from ..backends.timing import BISECT_HINT
from ..common import arguments
from ..common.install import RESULTS, in_workspace
from ..common.status import progress, say
from ..design import identity
from . import store, tables, workers
from .points import Sweep
from .store import Stored, StoreError
from .values import plain, rows_of

MAX_FILE_NAME = 200

Points = Iterable[Mapping[str, Any]]

# A function may change what it reaches, by counting its calls or filling a cache. That is no edit. By run and by the
# digest that such a function was left with, this holds the digest that it began with.
_began_as: dict[tuple[str, str], str] = {}
_paused: "WeakValueDictionary[Path, RunLock]" = WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_paused.clear)


class RunLock:
    """The right to append to one run, among all processes.

    A stream pauses its lock, still holding it, while the caller handles a point's rows. If the caller raises an
    error, Jupyter keeps the stream alive and it never resumes. So a paused lock is released for the `Run` that
    owns it, and for any other once the function that was reading the stream has returned.
    """

    def __init__(self, path: Path, owner: object, reader: FrameType | None = None) -> None:
        self._path, self._owner = path, owner
        self._reader = reader and (id(reader), reader.f_code)  # the frame itself would keep the stream alive
        self._lock = FileLock(path.with_suffix(".lock"), thread_local=False)

    def acquire(self) -> None:
        _free_paused(self._path, self._owner)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise StoreError(f"another process is writing {self._path}; wait for it, or use another run_name") from None
        except OSError as error:
            raise OSError(error.errno, f"cannot store results in {self._path.parent}: {error.strerror}") from None

    def release(self) -> None:
        if _paused.get(self._path) is self:
            del _paused[self._path]
        self._lock.release()

    def pause(self) -> None:
        _paused[self._path] = self

    def resume(self) -> bool:
        """End a pause. False if the lock gave way meanwhile."""
        return _paused.get(self._path) is self and _paused.pop(self._path, None) is self

    def gives_way_to(self, owner: object) -> bool:
        return owner is self._owner or not any(
            self._reader and id(frame) == self._reader[0] and frame.f_code is self._reader[1]
            for frame in _live_frames()
        )


def _free_paused(path: Path, owner: object) -> None:
    if (paused := _paused.get(path)) and paused.gives_way_to(owner):
        paused.release()


def _live_frames() -> Iterator[FrameType]:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame:
            yield frame
            frame = frame.f_back


class Run:
    """A named, stored run. Giving the `run_name` of an earlier one resumes it; without one, a run is fresh."""

    def __init__(
        self,
        experiment: str,
        *,
        device: str = "auto",
        run_name: str = "",
        results_dir: str | os.PathLike[str] = RESULTS,
        scheduler: str = "",
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        now = datetime.datetime.now(datetime.UTC)
        fresh = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(6)}"  # a name that is drawn twice would resume the other run
        self.name = arguments.text("run_name", run_name or fresh)
        stem = f"{store.file_name(arguments.text('experiment', experiment))}.{store.file_name(self.name)}"
        if len(stem) > MAX_FILE_NAME:
            raise ValueError(f"run_name makes a file name of {len(stem)} characters; the limit is {MAX_FILE_NAME}")
        self.path = in_workspace(results_dir) / f"{stem}.jsonl"
        scheduler = arguments.text("scheduler", scheduler or "").strip()
        self._device, self._scheduler = arguments.text("device", device), "" if scheduler == "in-process" else scheduler
        self._workers: workers.InProcess | workers.OnDask | None = None
        self._process, self._id = os.getpid(), ""

        header = {"record": "run", "format": store.FORMAT, "experiment": experiment, "run_name": self.name}
        header |= {"run_id": "run-" + secrets.token_hex(8), "started": now.isoformat(timespec="milliseconds")}
        parameters = plain(parameters or {}, infinite=True)
        try:
            self.machine: dict[str, str] = self.ask(workers.machine)
            self._id = self._begin(header | {"parameters": parameters, "machine": self.machine})
        except BaseException:
            self._close()
            raise

    def _begin(self, header: dict[str, Any]) -> str:
        with self._writing() as stored:
            try:
                if stored.header:
                    _require_same_run(stored.header, header)
            except StoreError:
                if stored.points or stored.header["run_name"] != self.name:
                    raise
                stored = Stored(self.path)  # it holds nothing yet, so it can start again
            state = f"resumed, with {len(stored.points)} points stored" if stored.header else "new"
            if not stored.header:
                store.add(stored, header)
        say(f"run_name: {self.name} ({state})\nstored in: {self.path}")
        return stored.header["run_id"]

    def ask(self, function: Callable[..., Any], **values: Any) -> Any:
        """Call `function(device, **values)` once, where the points run, and store nothing."""
        [(_, result, _)] = self._open().run([(0, function, values)], getattr(self, "machine", None))
        return result

    def self_test(self) -> pd.DataFrame:
        """Test the device, and describe it."""
        self.ask(_self_test)
        return pd.DataFrame({"this run": {"run_name": self.name, **self.machine, "self-test": "passed"}})

    def sweep(self, function: Callable[..., Any], points: Points, table: str | None = None) -> pd.DataFrame:
        """Call `function(device, **point)` for each point that is not yet stored, and return all their rows.

        The function returns a dict, a list of dicts, a Series or a DataFrame. `table` defaults to the function's
        name. If the function has changed since it filled that table, its rows go in `table.2`, and so on.
        """
        sweep = Sweep(function, points)
        code = self._code(sweep)
        try:
            with self._writing() as stored:
                by_index = dict(self._pieces(stored, sweep, code, table))
        finally:
            if (left_as := sweep.code()) != code:
                _began_as[self._id, left_as] = code
        return tables.frame(by_index[index] for index in sorted(by_index))

    def stream(self, function: Callable[..., Any], points: Points, table: str | None = None) -> Iterator[pd.DataFrame]:
        """As `sweep`, for tables too large to hold: yield each point's rows as they come."""
        sweep, lock = Sweep(function, points), RunLock(self.path, self, reader=sys._getframe(1))

        def frames() -> Iterator[pd.DataFrame]:
            with self._writing(lock) as stored:
                for _, piece in self._pieces(stored, sweep, self._code(sweep), table):
                    lock.pause()
                    yield tables.frame([piece])
                    if not lock.resume():
                        lock.acquire()
                        self._read(stored)

        return frames()

    def record(self, table: str, rows: Any) -> pd.DataFrame:
        """Store rows that were worked out from other tables. If the run has others there, these go in `table.2`."""
        code = identity.digest(plain(rows_of(rows), infinite=True))
        with self._writing() as stored:
            table = store.choose_table(stored, table, Sweep(dict, [{}]), code)
            piece = _stored_piece(stored, table, 0)
            return tables.frame([piece or tables.piece(stored, store.add_point(stored, table, 0, {}, rows, {}))])

    def finish(self) -> None:
        """Mark the run complete and free its device. Then fail, if any row was not verified."""
        self._close()
        with self._writing() as stored:
            if not stored.ended:
                store.add(stored, {"record": "end"})
        failed = [(table, row) for (table, _), point in stored.points.items() for row in stored.unverified(point)]
        if failed:
            table, row = failed[0]
            raise DeviceError(
                f"{len(failed)} row(s) of run {self.name!r} failed their check. The first is in table {table!r}: "
                f"{row.get('detail') or BISECT_HINT}"
            )

    def _code(self, sweep: Sweep) -> str:
        code = sweep.code()
        return _began_as.get((self._id, code), code)

    def _pieces(
        self, stored: Stored, sweep: Sweep, code: str, name: str | None
    ) -> Generator[tuple[int, tables.Piece], None, None]:
        """Each point's index and rows: first those that are stored, then the rest as they are measured."""
        name = name or identity.name_of(sweep.function)
        table = store.choose_table(stored, name, sweep, code)
        if table != name:
            say(f"The table {name!r} was made by other code, so these rows are in {table!r}.")
        tasks = []
        for index, point in enumerate(sweep.points):
            if piece := _stored_piece(stored, table, index):
                yield index, piece
            else:
                tasks.append((index, sweep.function, point))
        if not tasks:
            return
        with (
            progress(table, len(sweep.points) - len(tasks), len(sweep.points)) as advance,
            closing(self._open().run(tasks, self.machine)) as results,
        ):
            for index, result, worker in results:
                record = store.add_point(stored, table, index, sweep.points[index], result, worker)
                advance()
                yield index, tables.piece(stored, record)

    @contextmanager
    def _writing(self, lock: RunLock | None = None) -> Iterator[Stored]:
        lock = lock or RunLock(self.path, self)
        lock.acquire()
        try:
            yield self._read(Stored(self.path))
        finally:
            lock.release()

    def _read(self, stored: Stored) -> Stored:
        if self.path.exists():
            store.read(stored)
        if self._id and stored.header.get("run_id") != self._id:
            raise StoreError(f"{self.path} was removed or started again since this Run began. Make a new Run")
        return stored

    def _open(self) -> workers.InProcess | workers.OnDask:
        if self._workers is None or self._process != os.getpid():  # a forked child cannot use its parent's client
            self._process = os.getpid()
            self._workers = (
                workers.OnDask(self._device, self._scheduler) if self._scheduler else workers.InProcess(self._device)
            )
        return self._workers

    def _close(self) -> None:
        _free_paused(self.path, self)
        if self._workers and self._process == os.getpid():
            self._workers.close()
        self._workers = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error:
            self._close()
        else:
            self.finish()

    def __repr__(self) -> str:
        return f"<Run {self.name!r} on {self.machine['device']} ({self.machine['device_model']})>"


def _self_test(device: Device) -> None:
    device.self_test()


def _require_same_run(earlier: dict[str, Any], header: dict[str, Any]) -> None:
    problem = f"run {header['run_name']!r} cannot be resumed"
    workers.require_same_machine(earlier["machine"], header["machine"], problem)
    old, new = (record["parameters"] | {"run_name": record["run_name"]} for record in (earlier, header))
    changes = [f"{k} {old.get(k)!r}, not {new.get(k)!r}" for k in old | new if old.get(k) != new.get(k)]
    if changes:
        raise StoreError(f"{problem}: it has {'; '.join(changes)}. Use another run_name")


def _stored_piece(stored: Stored, table: str, index: int) -> tables.Piece | None:
    if (table, index) not in stored.points:
        return None
    try:
        return tables.piece(stored, stored.points[table, index])
    except StoreError:
        say(f"Point {index} of the table {table!r} is measured again, since its part is missing or damaged.")
        return None
