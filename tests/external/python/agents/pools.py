"""Functions that use thread pools and child processes. The message names the one to run."""

import argparse
import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import a2ad

# The runner's own options would be an error here.
argparse.ArgumentParser().parse_args()
print(f"imported:{os.getpid()}")

POOL = ThreadPoolExecutor(16)
released = threading.Event()
common = []


def job(_=None):
    task = a2ad.current_turn().task_id
    print(f"began:{task}")
    try:
        while not released.is_set():
            time.sleep(0.01)
    except BaseException:
        print(f"stopped:{task}")
        raise
    print(f"finished:{task}")
    return "done"


def idle():
    while True:
        time.sleep(0.01)


def own_pool():
    with ThreadPoolExecutor() as pool:
        return [one.result() for one in as_completed([pool.submit(job)])]


def shared():
    if not common:
        common.append(POOL.submit(job))
    waiter = common[0]
    waiter.add_done_callback(lambda _: None)
    print(f"waits:{a2ad.current_turn().task_id}")
    return waiter.result()


def results():
    with ThreadPoolExecutor(2) as pool:
        named = pool.submit(dict, function=1, self=2, plain=3, pool=4, fn=5).result()
        errors = [type(pool.submit(one).exception()).__name__ for one in (None, lambda: 1 / 0)]
        return [named, errors, list(pool.map(pow, [2, 3], [3, 2]))]


async def shielded():
    await asyncio.shield(asyncio.to_thread(own_pool))


async def shielded_process():
    script = f"echo began:$0; until [ -e '{os.environ['RELEASE']}' ]; do sleep 0.02; done; echo finished:$0"
    process = await asyncio.create_subprocess_exec("sh", "-c", script, a2ad.current_turn().task_id)
    await asyncio.shield(process.wait())


async def timed_out():
    done = asyncio.get_running_loop().run_in_executor(POOL, job)
    await asyncio.wait([done], timeout=0.2)
    return str(done.cancel())


def agent(text):
    return {
        "hold": released.clear,
        "release": released.set,
        "ask_and_release": lambda: a2ad.current_turn().ask("When?") and released.set(),
        "pid": lambda: str(os.getpid()),
        "results": results,
        "timed_out": timed_out,
        "shared": shared,
        "own_pool": own_pool,
        "result": lambda: POOL.submit(job).result(),
        "map": lambda: list(POOL.map(job, [1, 2])),
        "to_thread": lambda: asyncio.to_thread(job),
        "background": lambda: POOL.submit(job) and idle(),
        "shielded": shielded,
        "shielded_process": shielded_process,
    }[text]()
