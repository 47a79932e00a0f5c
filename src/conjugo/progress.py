"""One line on standard error that says what a long call is doing, in a terminal or a notebook.

The outermost task owns the line, and those within it add their words and their counts. A thread draws it,
so that it keeps moving while native code runs.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
_BAR_LETTERS = 20

T = TypeVar("T")
Status = Callable[[], tuple[str, int, int]]  # a description, the work done and the work in all
Draw = Callable[[str, float | None, float], None]  # a description, the share done if known, and seconds


@dataclass(eq=False)
class Task:
    """A `total` of 0 is not known. A `status` is asked for the other fields whenever they are drawn."""

    text: str
    total: int = 0
    status: Status | None = None
    done: int = 0

    def advance(self, amount: int = 1) -> None:
        self.done += amount

    def counting(self, items: Iterable[T]) -> Iterator[T]:
        """Each item is counted when it arrives, as the results of a `map` do."""
        for item in items:
            self.advance()
            yield item


_tasks: ContextVar[list[Task] | None] = ContextVar("tasks", default=None)
_line = threading.Lock()  # held while a task owns the line, so that calls on other threads stay quiet


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def _is_interactive() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def describe(tasks: list[Task]) -> tuple[str, float | None]:
    """The words of nested tasks, and the share done of the outermost one that is counted."""
    states = [task.status() if task.status else (task.text, task.done, task.total) for task in tasks]
    shares = [min(done / total, 1) for _, done, total in states if total]
    texts = list(dict.fromkeys(text for text, _, _ in states if text))
    return ": ".join(texts[:1] + texts[1:][-1:]), shares[0] if shares else None


@contextmanager
def _in_terminal() -> Iterator[Draw]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[end]}")
    with Progress(
        *columns, console=console, transient=console.is_terminal, auto_refresh=False, redirect_stdout=False
    ) as bar:
        key = bar.add_task("", total=None, end="")

        def draw(text: str, share: float | None, seconds: float) -> None:
            bar.tasks[0].total = None if share is None else 1  # `update` cannot take a total away
            bar.update(key, description=text, completed=share, end=_figures(share, seconds), refresh=True)

        yield draw


@contextmanager
def _in_cell() -> Iterator[Draw]:
    """Rich needs ipywidgets in a notebook, whereas every front end obeys a carriage return."""
    widest = 0

    def write(line: str) -> None:
        nonlocal widest
        widest = max(widest, len(line))
        print(f"\r{line:{widest}}", end="" if line else "\r", file=sys.stderr, flush=True)

    def draw(text: str, share: float | None, seconds: float) -> None:
        bar = "" if share is None else f"{'█' * int(share * _BAR_LETTERS):░<{_BAR_LETTERS}} "
        write(f"{text} {bar}{_figures(share, seconds)}")

    try:
        yield draw
    finally:
        write("")


def _figures(share: float | None, seconds: float) -> str:
    return f"{seconds:.0f} s" if share is None else f"{share:.0%}, {seconds:.0f} s"


def _keep_drawing(tasks: list[Task], over: threading.Event) -> None:
    started = time.monotonic()
    if over.wait(QUIET_SECONDS):
        return
    with _in_cell() if _in_notebook() else _in_terminal() as draw:
        while True:
            if current := tasks.copy():
                draw(*describe(current), time.monotonic() - started)
            if over.wait(_REFRESH_SECONDS):
                return


@contextmanager
def _within(tasks: list[Task], task: Task) -> Iterator[Task]:
    token = _tasks.set(tasks)
    tasks.append(task)
    try:
        yield task
    finally:
        tasks.remove(task)
        _tasks.reset(token)


@contextmanager
def _owning(task: Task) -> Iterator[Task]:
    tasks, over = list[Task](), threading.Event()
    thread = threading.Thread(target=_keep_drawing, args=(tasks, over), daemon=True)
    try:
        with _within(tasks, task):
            thread.start()
            yield task
    finally:
        over.set()
        _line.release()
        if thread.is_alive():
            thread.join()


@contextmanager
def showing(
    text: str = "", total: int = 0, *, status: Status | None = None, wanted: bool | None = None
) -> Iterator[Task]:
    """Show a task if it lasts, as a `with` block or a decorator.

    By default it is shown only where a person is watching. `wanted=False` hides the tasks within it too.
    """
    task, tasks = Task(text, total, status), _tasks.get()
    scope: AbstractContextManager[Task]
    if tasks is not None and wanted is not False:
        scope = _within(tasks, task)
    elif (_is_interactive() if wanted is None else wanted) and _line.acquire(blocking=False):
        scope = _owning(task)
    else:
        scope = _within([], task)
    with scope:
        yield task
