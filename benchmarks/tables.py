"""Markdown tables of results."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.worker import Record


class Ratio(NamedTuple):
    value: float
    at_least: bool  # a peer was stopped at the time limit

    def __str__(self) -> str:
        return f"{'> ' * self.at_least}{self.value:.{2 if self.value < 10 else 1}f}x"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> None:
    if rows := list(rows):
        lines = [header, ["---"] * len(header), *rows]
        print(f"\n### {title}\n")
        print("\n".join(f"| {' | '.join('' if v is None else str(v) for v in line)} |" for line in lines), flush=True)
        if note:
            print(f"\n{note}")


def number(record: Record, key: str, form: str = ".3g") -> str:
    return "" if record.get(key) is None else format(record[key], form)


def seconds(record: Record, key: str) -> str:
    """A time, or why there is none."""
    if key in record:
        return format(record[key], ".3g" if record[key] < 100 else ".0f")
    return f"> {record['timeout']:g}" if "timeout" in record else record.get("error", "")


def speedup(ours: Record, peers: Iterable[Record], key: str, counts_timeout: bool = True) -> Ratio | None:
    """The fastest peer's time over ours."""
    times = [
        (peer[key], False) if key in peer else (peer["timeout"], True)
        for peer in peers
        if key in peer or (counts_timeout and "timeout" in peer)
    ]
    return Ratio(min(times)[0] / ours[key], min(times)[1]) if times and key in ours else None


def geometric_mean(ratios: Iterable[Ratio | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return ""
    mean = Ratio(statistics.geometric_mean(r.value for r in known), any(r.at_least for r in known))
    return f"**{mean}** of {len(known)}"
