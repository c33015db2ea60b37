"""Threads for the process's work, and a lock. Both still work in a forked child, and at exit."""

import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from .limits import core_count

MAX_THREADS = 1024

Item = TypeVar("Item")
Result = TypeVar("Result")


class Lock:
    """A reentrant lock that is free again in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.renew()
        _locks.add(self)

    def renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "igneum")  # it starts a thread only when none is idle


def _after_fork() -> None:
    _pool.cache_clear()
    for lock in _locks:
        lock.renew()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_after_fork)


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work` on another thread. The function that this returns waits for its result."""
    try:
        return _pool().submit(work).result
    except RuntimeError:  # at exit, or past a limit on threads, the caller does the work when it asks
        return work


def in_background(work: Callable[[], Any]) -> threading.Thread:
    """Start work that may never end, such as reading a pipe or watching a sensor. It does not hold up the exit."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


@contextmanager
def on_all_cores() -> Iterator[Callable[..., Future[Any]]]:
    """A function that queues a task. Tasks go on after the block, unless it ends with an error or an interrupt."""
    queue = ThreadPoolExecutor(core_count(), "igneum")
    try:
        yield queue.submit
    except BaseException:
        queue.shutdown(cancel_futures=True)
        raise
    queue.shutdown(wait=False)


def wait_for_all_but(few: int, tasks: Collection[Future[Any]]) -> None:
    list(islice(as_completed(tasks), max(0, len(tasks) - few)))


def each(work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None) -> list[Result]:
    """`work` of every item, in their order, on a thread for each core."""
    waiting = list(items)
    results: list[Any] = [None] * len(waiting)

    def do_one(index: int, _: int) -> None:
        results[index] = work(waiting[index])

    spread(do_one, len(waiting), 1, 1, threads)
    return results


def spread(work: Callable[[int, int], Any], total: int, step: int, most: int, threads: int | None = None) -> None:
    """Call `work(first, count)` over `total` units, in pieces that are multiples of `step`, up to `most`."""
    if 0 < total <= step:
        work(0, total)
        return
    threads = threads or core_count()
    size = min(max(total // (4 * threads) // step * step, step), most)
    firsts, stop = iter(range(0, total, size)), threading.Event()

    def take_pieces() -> None:
        while not stop.is_set() and (first := next(firsts, None)) is not None:
            work(first, min(size, total - first))

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # at exit, or past a limit on threads, the caller works alone
            helpers.extend(_pool().submit(take_pieces) for _ in range(min(threads, -(-total // size)) - 1))
        take_pieces()
    finally:  # after an interrupt, too, no thread may go on writing
        stop.set()
        for failure in [helper.exception() for helper in helpers]:
            if failure:
                raise failure
