"""The status line. Events order these tests, not clocks."""

import io
import os
import pty
import select
import subprocess
import sys
import threading
from pathlib import Path

from support.commands import COMMAND, ENDLESS, scripted

from irc.cli import progress
from irc.cli.output import report


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.written.set()


def test_it_names_the_stage_and_makes_way_for_messages(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.showing_progress():
        exec("written.wait(60)", {"__name__": "irc.ir.parser", "written": terminal.written})
        report("a message")
    assert terminal.getvalue().startswith("\x1b[Kirc: parsing, ")
    assert terminal.getvalue().endswith(" s\r\x1b[Ka message\n")


def test_a_pipe_gets_no_watcher(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    before = set(threading.enumerate())
    with progress.showing_progress():
        assert set(threading.enumerate()) <= before


def test_a_real_terminal_sees_it():
    Path("g.ir").write_text(scripted(ENDLESS))
    screen, terminal = pty.openpty()
    with subprocess.Popen([*COMMAND, "run", "g.ir", "--set", "n=1"], stderr=terminal) as process:
        os.close(terminal)
        try:
            seen = b""
            while b"irc: running, " not in seen:
                assert select.select([screen], [], [], 120)[0]
                seen += os.read(screen, 1000)
        finally:
            process.kill()
            os.close(screen)
