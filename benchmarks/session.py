"""One run of the benchmark: what is left to measure, and the results so far."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import sys
import time
from collections.abc import Iterable
from typing import Any, Self

from benchmarks.worker import Job, Record, Worker


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.deadline = options, time.monotonic() + options.budget
        self.workers: dict[str, Worker] = {}
        lines = options.out.read_text().splitlines() if options.out and options.out.exists() else []
        self.records = {(r["suite"], r["case"], r["contender"]): r for r in map(json.loads, lines)}

    def __enter__(self) -> Self:
        print(_machine())
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers.values():
            worker.close()

    def chosen(self, cases: Iterable[str]) -> list[str]:
        cases = list(cases)
        if unknown := set(self.options.cases or ()) - set(cases):
            raise SystemExit(f"Unknown cases {sorted(unknown)}; choose from {', '.join(cases)}.")
        return self.options.cases or cases

    def pending(self, suite: str, case: str) -> list[str]:
        """The contenders that still have to run this case."""
        if time.monotonic() >= self.deadline:
            return []
        done = {name for name, record in self.results(suite, case).items() if "error" not in record}
        return [name for name in self.options.contenders if not (self.options.resume and name in done)]

    def measure(self, contender: str, job: Job, *arguments: Any) -> Record:
        if contender not in self.workers:
            self.workers[contender] = Worker()
        worker = self.workers[contender]
        record = worker.run(job, arguments, self.options.limit, self.deadline)
        if "error" in record or "timeout" in record or not self.options.reuse_processes:
            self.workers.pop(contender).close()
        return record

    def keep(self, suite: str, case: str, contender: str, record: Record) -> None:
        record = {"suite": suite, "case": case, "contender": contender, **record}
        self.records[suite, case, contender] = record
        line = json.dumps(record, default=lambda value: value.tolist())
        print(line[:400], file=sys.stderr, flush=True)
        if self.options.out:
            with self.options.out.open("a") as file:
                print(line, file=file)

    def results(self, suite: str, case: str) -> dict[str, Record]:
        """The latest record of each contender, jaxsvm's first."""
        found = {key[2]: record for key, record in self.records.items() if key[:2] == (suite, case)}
        return dict(sorted(found.items(), key=lambda item: (item[0] != "jaxsvm", item[0])))


def _machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [f"{cores} {platform.machine()} cores", f"Python {platform.python_version()}"]
    for package in ("jax", "scikit-learn", "scikit-learn-intelex"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            parts.append(f"{package} {importlib.metadata.version(package)}")
    return ", ".join(parts) + "."
