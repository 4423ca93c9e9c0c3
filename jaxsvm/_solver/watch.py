"""The host's view of a long fit: a progress bar, and the chance to stop."""

import sys
import threading
import time
from typing import Any

from jaxsvm._core import device

QUIET_SECONDS = 2.0


def allowance() -> float:
    """The work in one call to the device: about half a second's."""
    return 2e10 if device.is_accelerator() else 5e8


def _new_bar(total: float, label: str) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0

    # Ctrl-C during a redraw leaves the bar's lock held. tqdm's shared one would then stop a later fit's threads.
    Bar.set_lock(threading.RLock())
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
    return Bar(total=total, desc=label, bar_format=layout, leave=False, miniters=0)


class Watch:
    """Counts finished work out of `total`. By default a long fit shows a bar on a terminal or in a notebook."""

    def __init__(self, progress: bool | None = False, total: float = 1, label: str = "fit") -> None:
        interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._shows = interactive if progress is None else progress
        self._due = time.monotonic() + (0 if progress else QUIET_SECONDS)
        self._total, self._label = total, label
        self._done: dict[Any, float] = {}
        self._bar: Any = None
        self._lock = threading.Lock()
        self._stopped = False

    def tick(self, done: float | None = None, part: Any = None) -> None:
        """Record how much of one `part` is done. Raises in worker threads once the fit was abandoned."""
        if self._stopped:
            raise KeyboardInterrupt
        if not self._shows:
            return
        with self._lock:
            if done is not None:
                self._done[part] = max(done, self._done.get(part, 0))
            if self._bar is None and time.monotonic() >= self._due:
                self._bar = _new_bar(self._total, self._label)
            if self._bar is not None:
                self._bar.update(min(sum(self._done.values()), self._total) - self._bar.n)

    def advance(self, amount: float) -> None:
        self.tick(self._done.get(None, 0) + amount)

    def stop(self) -> None:
        self._stopped = True

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
