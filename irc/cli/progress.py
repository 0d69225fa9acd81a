"""A status line for long work on a terminal. It samples the stack, so no pass has to report."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

QUIET_SECONDS = 2.0
_ERASE = "\x1b[K"  # From the cursor to the end of the line.
# By the start of a module's name. The first that is on the stack names the stage.
_STAGES = {
    "irc.ir.parser": "parsing",
    "irc.passes.functionalize": "removing writes",
    "irc.passes.differentiate": "differentiating",
    "irc.passes.emit": "emitting",
    "irc.passes": "compiling",
    "irc.runtime": "running",
    "irc.ir.printer": "printing",
    "irc.torch.source": "printing",
    "irc.torch.archives": "reading the model",
    "irc.torch": "importing PyTorch",
    "irc.cli.archives": "reading or writing arrays",
    "irc.gradcheck": "comparing",
    "irc.explain": "explaining",
    "irc.ir": "compiling",
}
_terminal = threading.RLock()  # Held by whoever is writing to it.
_shown = threading.Event()


@contextmanager
def showing_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threading.get_ident(), done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        with without_status():
            done.set()


@contextmanager
def without_status() -> Iterator[None]:
    """Clear the status line, and keep it away while the caller writes."""
    with _terminal:
        if _shown.is_set():
            _shown.clear()
            print(end=_ERASE, file=sys.stderr, flush=True)
        yield


def _watch(worker: int, done: threading.Event) -> None:
    start = time.monotonic()
    done.wait(QUIET_SECONDS)
    while not done.is_set():
        stage = _stage(sys._current_frames()[worker])
        with _terminal:
            if stage and not done.is_set():
                _shown.set()
                status = f"{_ERASE}irc: {stage}, {time.monotonic() - start:.0f} s"
                print(status, end="\r", file=sys.stderr, flush=True)
        done.wait(0.25)


def _stage(frame: FrameType | None) -> str | None:
    """None while irc only waits, as for a graph that the user is pasting."""
    modules = set()
    while frame:
        modules.add(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    running = (s for prefix, s in _STAGES.items() if any(m.startswith(prefix) for m in modules))
    return next(running, None)
