"""The whole comparison with cuML on a GPU, cut off after seven and a half minutes."""

import argparse
import os

from benchmarks import fits, sweeps
from benchmarks.session import Session

# The cases that cuML can run. The longest is last, so that a cut loses the least.
CASES = [
    *("spambase", "ijcnn1", "cod-rna", "skin", "a9a", "a9a-poly", "a9a-linear", "w8a", "cadata", "connect4"),
    *("mnist-parity", "letter", "mnist", "covtype-100k", "covtype"),
]
SECONDS_FOR_SWEEPS = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fits.add_arguments(parser)
    sweeps.add_arguments(parser)
    parser.set_defaults(peers=["cuml"], budget=450, limit=90, reuse_processes=True, audit_entries=1.5e9, sample=5)


def run(session: Session, options: argparse.Namespace) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # both contenders hold the device at once
    reserved = min(SECONDS_FOR_SWEEPS, options.budget / 4)
    session.deadline -= reserved
    options.cases = options.cases or (CASES if options.data else None)
    fits.run(session, options)
    session.deadline += reserved
    options.cases = None
    sweeps.run(session, options)
