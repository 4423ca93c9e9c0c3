"""Measurements in a process of their own, so that first calls are cold, memory is theirs and a limit can stop them."""

import contextlib
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import psutil

Record: TypeAlias = dict[str, Any]
# A job yields results as it gets them. Each yield restarts the time limit.
Job: TypeAlias = Callable[..., Iterator[Record]]

LEAST_SETUP_SECONDS = 120


class Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def run(self, job: Job, arguments: tuple[Any, ...], limit: float, deadline: float) -> Record:
        """What the job yielded, with `timeout` or `error` if it did not finish. Its first yield ends its setup."""
        record: Record = {}
        allowed = max(limit, LEAST_SETUP_SECONDS)
        try:
            self.pipe.send((job, arguments))
            while self.pipe.poll(wait := max(0, min(allowed, deadline - time.monotonic()))):
                if (part := self.pipe.recv()) is None:
                    return record
                record, allowed = record | part, limit
            record |= {"timeout": limit} if wait == limit else {"error": "out of time"}
        except (EOFError, OSError):
            self.process.join(5)
            record["error"] = f"exit code {self.process.exitcode}"
        self.close(patience=0)
        return record

    def close(self, patience: float = 5) -> None:
        self.pipe.close()
        self.process.join(patience)
        if self.process.is_alive():
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
            self.process.join()


def _serve(pipe: Connection) -> None:
    with contextlib.suppress(EOFError):
        while True:
            job, arguments = pipe.recv()
            try:
                for part in job(*arguments):
                    pipe.send(part)
            except Exception as error:  # one contender's failure is a result, not the end of the run
                traceback.print_exc()
                pipe.send({"error": type(error).__name__})
            pipe.send(None)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_time(call: Callable[[], Any], repeats: int = 5, seconds: float = 2) -> float:
    """The best of several calls, or of as many as start within `seconds`."""
    times = [timed(call)[0]]
    while len(times) < repeats and sum(times) < seconds:
        times.append(timed(call)[0])
    return min(times)


def peak_gigabytes() -> float:
    """This process's largest resident size. On Linux, getrusage would count its parent's too."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
