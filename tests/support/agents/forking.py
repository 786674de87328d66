"""Agents whose steps start processes, or hold the interpreter's lock."""

import asyncio
import ctypes
import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from layby import AsyncContext, Context, Lease
from tests.support.agents.chains import app, celery, review, work  # noqa: F401
from tests.support.ledger import Ledger


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fork(ending: str) -> int:
    with Ledger().step("fork"):
        if child := os.fork():
            if ending.startswith("SIG"):
                os.kill(child, signal.Signals[ending])
            return exit_code(child)
        if ending.startswith("SIG"):
            time.sleep(60)
        if ending == "raise":
            raise ValueError("the child has failed")
        if ending != "return":
            sys.exit({"exit": None, "exit 3": 3, "exit with text": "the child gives up"}[ending])
    return 99


@app.agent(lane="review")
def forks(ctx: Context, ending: str) -> int:
    return ctx.step("after", work, "after", ctx.step("fork", fork, ending)) - 1


@app.agent(lane="review")
def forks_between_steps(ctx: Context) -> int:
    code = exit_code(child) if (child := os.fork()) else 99
    return ctx.step("after", work, "after", code) - 1


async def fork_on_the_loop(ending: str) -> int:
    parent = os.getpid()
    asyncio.get_running_loop().call_soon(lambda: Ledger().write("callback", in_child=os.getpid() != parent))
    if child := os.fork():
        return exit_code(child)
    if ending == "await":
        await asyncio.sleep(0)
    return 99


@app.agent(lane="review")
async def forks_on_the_loop(ctx: AsyncContext, ending: str) -> int:
    return await ctx.step("fork", fork_on_the_loop, ending)


@app.agent(lane="review")
def forks_with_a_lease(ctx: Context) -> int:
    def acquire() -> int:
        Ledger().write("acquire")
        return 7

    def use(box: Lease[int]) -> int:
        if child := os.fork():
            return exit_code(child)
        time.sleep(1.1)
        sys.exit(box.get())

    return ctx.step("use", use, ctx.lease("box", acquire, ttl=1, on_expiry="reacquire"))


def nap(seconds):
    time.sleep(seconds)
    return seconds


@cache
def kept_executor():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def compute(how: str, method: str) -> int:
    processes = multiprocessing.get_context(method)
    if how == "executor":
        with ProcessPoolExecutor(1, processes) as executor:
            return executor.submit(nap, 0).result()
    if how == "kept executor":
        return kept_executor().submit(nap, 0).result()
    if how == "manager":
        with processes.Manager() as manager:
            return len(manager.list())
    if how == "process":
        (process := processes.Process(target=nap, args=(0,))).start()
        process.join()
        return process.exitcode
    # Leaving the block terminates the process that is still busy.
    with processes.Pool(2) as pool:
        return next(pool.imap_unordered(nap, [0, 600]))


@app.agent(lane="review")
def computes(ctx: Context, how: str, method: str) -> int:
    return ctx.step("compute", compute, how, method)


def run_program() -> int:
    streams = {"stdout": sys.stdout, "stderr": sys.stderr}
    return subprocess.run(["sh", "-c", "echo to stdout; echo to stderr >&2"], check=False, **streams).returncode


@app.agent(lane="review")
def runs_a_program(ctx: Context) -> int:
    return ctx.step("run", run_program)


def hold_the_lock() -> str:
    """On its first call, this holds the interpreter's lock until the test unlocks the file "lock"."""
    ledger = Ledger()
    with ledger.step("hold"), (ledger.folder / "lock").open() as file:
        if len(ledger.events("begin", label="hold")) == 1:
            # Unlike CDLL, PyDLL does not release the lock for the call.
            ctypes.PyDLL(None).flock(file.fileno(), fcntl.LOCK_EX)
    return "held"


@app.agent(lane="review")
def holds(ctx: Context) -> str:
    return ctx.step("hold", hold_the_lock)
