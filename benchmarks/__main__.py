"""Time jaxsvm beside its peers, and print Markdown tables."""

import argparse
import math
from pathlib import Path

from benchmarks import fits, gpu, hard, overheads, scaling, sweeps
from benchmarks.contenders import PEERS, installed
from benchmarks.session import Session

SUITES = {"fits": fits, "sweeps": sweeps, "scaling": scaling, "hard": hard, "overheads": overheads, "gpu": gpu}


def names(text: str) -> list[str]:
    return [] if text == "none" else text.split(",")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, module in SUITES.items():
        suite = suites.add_parser(name, help=module.__doc__, description=module.__doc__)
        add = suite.add_argument
        add("--data", type=Path, metavar="FOLDER", help="real data with its cases.py; without it, generated cases")
        add("--cases", type=names, metavar="A,B", help="only these cases")
        who = suite.add_mutually_exclusive_group().add_argument
        who("--peers", type=names, metavar="A,B", help=f"of {', '.join(PEERS)}, or none; by default all that import")
        who("--contenders", type=names, metavar="A,B", help="run exactly these; none only prints what --out holds")
        add("--out", type=Path, metavar="FILE", help="append results as JSON lines; tables show the latest of each")
        add("--resume", action="store_true", help="run only what --out lacks")
        add("--limit", type=float, default=600, metavar="S", help="stop a contender whose one step takes longer")
        add("--budget", type=float, default=math.inf, metavar="S", help="stop the whole run after this long")
        add("--reuse-processes", action="store_true", help="one process per contender; first calls are then not cold")
        module.add_arguments(suite)
    options = parser.parse_args()
    if options.contenders is None:
        options.contenders = ["jaxsvm", *(filter(installed, PEERS) if options.peers is None else options.peers)]
    if unknown := set(options.contenders) - {"jaxsvm", *PEERS}:
        parser.error(f"unknown contenders {sorted(unknown)}; choose from jaxsvm, {', '.join(PEERS)}")
    if options.resume and not options.out:
        parser.error("--resume needs --out")
    with Session(options) as session:
        SUITES[options.suite].run(session, options)


if __name__ == "__main__":
    main()
