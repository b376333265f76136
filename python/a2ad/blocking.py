"""Finds the threads and child processes that a turn waits for, so that a cancel can stop them.

asyncio cancels only the waiting. The frameworks run blocking tools in pools of their own and offer no hook there, so
`install` wraps the few methods of the standard library that all of them go through. What a turn has started but does
not wait for is spared, since it may be a write that must finish, or may serve other turns.
"""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

# Threads start as they are needed. asyncio's own pool has so few that a handful of slow tools would hold up the rest.
MAX_THREADS = 1024
POOL = ThreadPoolExecutor(max_workers=MAX_THREADS, thread_name_prefix="a2ad")
POLL_SECONDS = 0.01
# Under this lock a thread stays in its job, so that an exception cannot reach the pool's next one.
_GUARD = threading.Lock()
# Its `job` is the one that this thread runs.
_this_thread = threading.local()


class Work:
    """A turn, or one of its calls in a thread pool. Either may start further such calls."""

    __slots__ = ("_jobs", "is_stopped")

    def __init__(self) -> None:
        self._jobs: set[_Job] = set()
        self.is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True
        for job in list(self._jobs):
            job.stop_if_unwanted()

    async def stopped(self) -> None:
        """A thread that is stuck in C keeps this waiting, and the server then replaces the worker."""
        while any(job.is_stopped for job in list(self._jobs)):
            await asyncio.sleep(POLL_SECONDS)


current_work: ContextVar[Work | None] = ContextVar("a2ad.work", default=None)


class _Job(Work):
    """One call in a thread pool."""

    def __init__(self, turn: Work, is_awaited: bool) -> None:
        super().__init__()
        self.turn = turn
        self._parent: Work = getattr(_this_thread, "job", None) or turn
        self._thread: int | None = None
        # The child processes that it waits for.
        self.processes: list[int] = []
        self.is_awaited = is_awaited
        # Another turn needs its result too, or it cleans up after a cancel.
        self.is_spared = self._parent.is_stopped

    def _is_unwanted(self) -> bool:
        return self._parent.is_stopped and self.is_awaited and not self.is_spared

    def stop_if_unwanted(self) -> None:
        """The thread gets a `CancelledError` before its next line of Python, and its processes are killed."""
        with _GUARD:
            if self.is_stopped or self._thread is None or not self._is_unwanted():
                return
            self.is_stopped = True
            # The exception would take these off the list.
            processes = list(self.processes)
            error = ctypes.py_object(asyncio.CancelledError)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), error)
        self.stop()
        for pid in processes:
            _kill_tree(pid)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = current_work.set(self.turn)
        _this_thread.job = self
        try:
            try:
                with _GUARD:
                    self._parent._jobs.add(self)
                    if self._is_unwanted():
                        raise asyncio.CancelledError
                    self._thread = threading.get_ident()
                return function(*args, **kwargs)
            finally:
                self._leave()
        finally:
            # The one exception that a cancel raises may have cut the first attempt short.
            self._leave()
            _this_thread.job = None
            current_work.reset(token)

    def _leave(self) -> None:
        with _GUARD:
            self._thread = None
            self._parent._jobs.discard(self)


def _kill_tree(pid: int) -> None:
    """Only Linux lists a process's children. Elsewhere they live on."""
    with contextlib.suppress(OSError):
        # A stopped process starts no further child.
        os.kill(pid, signal.SIGSTOP)
        try:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                for child in children.read_text().split():
                    _kill_tree(int(child))
        finally:
            os.kill(pid, signal.SIGKILL)


def _submit(plain: Any, pool: ThreadPoolExecutor, /, *args: Any, **kwargs: Any) -> Any:
    turn = current_work.get()
    # A job cannot be sent to another interpreter.
    if turn is None or isinstance(pool, getattr(concurrent.futures, "InterpreterPoolExecutor", ())):
        return plain(pool, *args, **kwargs)
    job = _Job(turn, is_awaited=getattr(pool, "_a2ad_turn", None) is turn)
    future = plain(pool, job.run, *args, **kwargs)
    future._a2ad_job = job
    return future


def _enter_pool(plain: Any, pool: Any, /) -> Any:
    """The end of a `with` waits for all of the pool's jobs."""
    pool._a2ad_turn = current_work.get()
    return plain(pool)


def _use_future(plain: Any, future: Future[Any], /, *args: Any, **kwargs: Any) -> Any:
    """Blocking code waits in `result`. Async code shows that it waited when its cancel reaches `cancel`."""
    if (job := getattr(future, "_a2ad_job", None)) and (turn := current_work.get()):
        if turn is not job.turn:
            job.is_spared = True
        elif plain.__name__ != "add_done_callback":
            job.is_awaited = True
            job.stop_if_unwanted()
    return plain(future, *args, **kwargs)


def _wait_for_process(plain: Any, process: Any, /, *args: Any, **kwargs: Any) -> Any:
    job = getattr(_this_thread, "job", None)
    # Once a process has been reaped, its id may be another's.
    if job is None or process.returncode is not None:
        return plain(process, *args, **kwargs)
    job.processes.append(process.pid)
    try:
        return plain(process, *args, **kwargs)
    finally:
        job.processes.remove(process.pid)


async def _await_process(plain: Any, process: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return await plain(process, *args, **kwargs)
    except asyncio.CancelledError:
        if (turn := current_work.get()) and turn.is_stopped and process.returncode is None:
            _kill_tree(process.pid)
        raise


def _wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    plain = getattr(kind, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(plain, *args, **kwargs)

    async def async_method(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(plain, *args, **kwargs)

    setattr(kind, name, functools.wraps(plain)(async_method if wrapper is _await_process else method))


def install() -> None:
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(ThreadPoolExecutor, "__enter__", _enter_pool)
    for name in ("result", "cancel", "add_done_callback"):
        _wrap(Future, name, _use_future)
    for name in ("wait", "communicate"):
        _wrap(subprocess.Popen, name, _wait_for_process)
        _wrap(asyncio.subprocess.Process, name, _await_process)
