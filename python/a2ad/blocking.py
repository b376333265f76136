"""Finds the threads and child processes that a turn waits for, so that a cancel can stop them.

asyncio cancels only the waiting. The frameworks run blocking tools in pools of their own and offer no hook there, so
`install` wraps the few methods of the standard library that all of them go through.
"""

import asyncio
import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

# Threads start as they are needed. asyncio's own pool has so few that a handful of slow tools would hold up the rest.
MAX_THREADS = 1024
POOL = ThreadPoolExecutor(max_workers=MAX_THREADS, thread_name_prefix="a2ad")
POLL_SECONDS = 0.01


class Work:
    """What one turn has under way outside the event loop."""

    __slots__ = ("_processes", "_threads", "is_stopped")
    _guard = threading.Lock()

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._processes: list[int] = []
        self.is_stopped = False

    def stop(self) -> None:
        """Each thread gets a `CancelledError` before its next line of Python, and the processes are killed."""
        with self._guard:
            self.is_stopped = True
            for thread in self._threads:
                error = ctypes.py_object(asyncio.CancelledError)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
        for pid in list(self._processes):
            _kill_tree(pid)

    async def stopped(self) -> None:
        """A thread that is stuck in C keeps this waiting, and the server then replaces the worker."""
        while self._threads:
            await asyncio.sleep(POLL_SECONDS)

    def _run(self, is_cleanup: bool, call: Callable[[], Any]) -> Any:
        token = current_work.set(self)
        try:
            try:
                with self._guard:
                    if self.is_stopped and not is_cleanup:
                        raise asyncio.CancelledError
                    self._threads.add(threading.get_ident())
                return call()
            finally:
                self._leave()
        finally:
            # The one exception that `stop` raises may have cut the first attempt short.
            self._leave()
            current_work.reset(token)

    def _leave(self) -> None:
        with self._guard:
            self._threads.discard(threading.get_ident())


current_work: ContextVar[Work | None] = ContextVar("a2ad.work", default=None)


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


@contextlib.contextmanager
def _waiting_for(process: Any) -> Iterator[None]:
    """A process that no one waits for is spared, since it may serve other turns, as an MCP server does."""
    work = current_work.get()
    # Once a process has been reaped, its id may be another's.
    processes = work._processes if work and process.returncode is None else []
    processes.append(process.pid)
    try:
        yield
    finally:
        processes.remove(process.pid)


def _tracked(wait: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(wait)
    def tracked(process: Any, *args: Any, **kwargs: Any) -> Any:
        with _waiting_for(process):
            return wait(process, *args, **kwargs)

    return tracked


def _tracked_async(wait: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(wait)
    async def tracked(process: Any, *args: Any, **kwargs: Any) -> Any:
        with _waiting_for(process):
            return await wait(process, *args, **kwargs)

    return tracked


def install() -> None:
    plain_submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(plain_submit)
    def submit(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        work = current_work.get()
        if work is None:
            return plain_submit(pool, function, *args, **kwargs)
        return plain_submit(pool, work._run, work.is_stopped, functools.partial(function, *args, **kwargs))

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]
    for name in ("wait", "communicate"):
        for kind, track in ((subprocess.Popen, _tracked), (asyncio.subprocess.Process, _tracked_async)):
            setattr(kind, name, track(getattr(kind, name)))
