"""The terminal itself: one print, or a live screen with keys."""

import math
import os
import re
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.text import Text

from moescope_collector.cli.signals import on_stop
from moescope_collector.cli.top.layout import body, heading
from moescope_collector.cli.top.snapshot import Question, Snapshot, take_snapshot
from moescope_collector.cli.top.values import moment, plain
from moescope_collector.errors import UserError

REFRESH_S, LATE_S, KEY_WAIT_S = 2, 10, 0.1
HELP = "q quit · 1-9 view · m model · ↑ ↓ space scroll"
KEY = re.compile(r"\x1b[\[O]([\d;]*[A-Z~])|(.)", re.DOTALL)
ESCAPES = {"A": "k", "B": "j", "5~": "b", "6~": " "}  # the arrows and page keys, as the letters of `less`


def print_once(snapshot: Snapshot) -> None:
    console = Console()
    console.print(Text.assemble(plain(snapshot.view["title"], "bold"), " · ", heading(snapshot)))
    console.print(body(snapshot, console.width))


def watch(question: Question, first: Snapshot) -> None:
    console, poller = Console(), Poller(question, first)
    screen = Screen(console, poller)
    on_stop()
    with (
        suppress(KeyboardInterrupt),
        _single_keys(),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            if content := screen.changed():
                live.update(content, refresh=True)
            for key in _keys():
                if key == "q":
                    return
                screen.press(key)


class Poller:
    """Asks from a thread of its own, so that keys work while the collector hangs."""

    def __init__(self, question: Question, first: Snapshot) -> None:
        self.question = question
        self.snapshot = first
        self._failure: str | None = None
        self._asked_s: float | None = None  # when the question under way was asked
        self._wake = threading.Event()
        threading.Thread(target=self._run, name="moescope-top", daemon=True).start()

    @property
    def problem(self) -> str | None:
        is_late = time.monotonic() - (self._asked_s or math.inf) > LATE_S
        return self._failure or ("The collector is slow to answer." if is_late else None)

    def ask(self, question: Question) -> None:
        self.question = question
        self._wake.set()

    def _run(self) -> None:
        rest_s: float = REFRESH_S
        while True:
            self._wake.wait(rest_s)
            self._wake.clear()
            self._asked_s = started_s = time.monotonic()
            # Stay with the first model shown, or the screen would flip as windows arrive.
            question = replace(self.question, model=self.question.model or self.snapshot.scope["model"])
            try:
                self.snapshot, self._failure = take_snapshot(question), None
                rest_s = max(REFRESH_S, 3 * (time.monotonic() - started_s))
            except UserError as error:
                self._failure, rest_s = str(error), REFRESH_S
            self._asked_s = None


class Screen:
    def __init__(self, console: Console, poller: Poller) -> None:
        self._console, self._poller = console, poller
        self._top = 0  # the first line shown
        self._drawn: object = None
        self._body: tuple[object, list[list[Segment]]] = None, []

    def press(self, key: str) -> None:
        question, snapshot = self._poller.question, self._poller.snapshot
        page = self._console.height - 4
        self._top = max(0, self._top + {"j": 1, "k": -1, " ": page, "b": -page}.get(key, 0))
        if view := {str(number): each for number, each in enumerate(snapshot.views, 1)}.get(key):
            self._top = 0
            self._poller.ask(replace(question, view=view["id"]))
        if key == "m" and (models := sorted(snapshot.scope["active"])):
            shown = question.model or snapshot.scope["model"]
            self._poller.ask(
                replace(question, model=next((each for each in models if each > shown), models[0]))
            )

    def changed(self) -> RenderableType | None:
        """What to draw, unless it is on the screen already."""
        snapshot, problem, (width, height) = self._poller.snapshot, self._poller.problem, self._console.size
        if self._drawn == (snapshot, problem, width, height, self._top):
            return None
        if self._body[0] != (snapshot, width):
            self._body = (snapshot, width), self._console.render_lines(body(snapshot, width))
        above = self._console.render_lines(Group(*self._header(snapshot, problem)))
        lines, room = self._body[1], max(1, height - len(above) - 1)
        self._top = max(0, min(self._top, len(lines) - room))
        self._drawn = snapshot, problem, width, height, self._top
        visible = [*lines[self._top : self._top + room], *[[]] * (room - len(lines))]
        below = len(lines) - self._top - room
        footer = Text(HELP + (f" · {below} more lines" if below > 0 else ""), "dim", no_wrap=True)
        return Group(SegmentLines(above + visible, new_lines=True), footer)

    def _header(self, snapshot: Snapshot, problem: str | None) -> Iterator[Text]:
        yield Text().join(
            plain(f" {number} {view['id']} ", "reverse bold" if view is snapshot.view else "")
            for number, view in enumerate(snapshot.views, 1)
        )
        yield heading(snapshot)
        if problem:
            yield plain(
                f"Not live since {moment(snapshot.scope['now'])} UTC. Retrying. {problem}", "bold red"
            )


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _keys() -> list[str]:
    if not select.select([sys.stdin], [], [], KEY_WAIT_S)[0]:
        return []
    typed = os.read(sys.stdin.fileno(), 1024).decode(errors="replace") or "q"  # nothing: the terminal closed
    return [letter or ESCAPES.get(escape, "") for escape, letter in KEY.findall(typed)]
