import io
import sys
import threading
from types import ModuleType

import numpy as np
import pytest

import conjugo as cj
from conjugo import progress
from conjugo.progress import Task, describe, showing


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.written = terminal, threading.Condition()

    def isatty(self):
        return self.terminal

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def shows(self, text, patience=30):
        with self.written:
            return self.written.wait_for(lambda: text in self.getvalue(), patience)


@pytest.fixture
def watch(monkeypatch):
    def start(where):
        monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        if where == "notebook":
            monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", screen := Screen(where == "terminal"))
        return screen

    return start


@pytest.mark.parametrize("where", ["terminal", "notebook"])
def test_a_long_task_shows_its_words_and_share_and_ends_its_thread(watch, where):
    screen, threads = watch(where), threading.active_count()
    with pytest.raises(KeyboardInterrupt), showing("Outer [b]"):
        assert screen.shows("Outer [b]")
        with showing("inner", 4) as task:
            task.advance()
            assert screen.shows("Outer [b]: inner") and screen.shows("25%")
            raise KeyboardInterrupt
    assert threading.active_count() == threads and sys.stderr is screen
    with showing("Another"):
        assert screen.shows("Another")


@pytest.mark.parametrize(("where", "wanted"), [("pipe", None), ("terminal", False)])
def test_nothing_is_written_where_it_is_not_wanted(watch, where, wanted):
    screen = watch(where)
    with showing("Outer", wanted=wanted), showing("inner", 2):
        assert not screen.shows("Outer", 0.3)
    assert not screen.getvalue()


def test_the_share_is_that_of_the_outermost_count():
    tasks = [Task("Report"), Task("Folds", 10, done=3), Task("", status=lambda: ("Sampling", 9, 10))]
    assert describe(tasks) == ("Report: Sampling", 0.3)
    assert describe(tasks[:1]) == ("Report", None)


def test_the_calls_that_can_last_own_the_line(watch, monkeypatch, tmp_path):
    rows = {"x": np.arange(12.0), "y": np.arange(12.0) % 5, "won": np.arange(12) % 2, "g": list("abc") * 4}
    model, owners, owning = cj.regress("y ~ x", rows), [], progress._owning
    fit, path = model.fit(draws=100, seed=1), tmp_path / "fit.nc"
    watch("notebook")
    monkeypatch.setattr(progress, "_owning", lambda task: owners.append(task) or owning(task))
    calls = [
        *(model.fit, model.mle, model.map, model.em, fit.summary, fit.loo, fit.evidence, fit.check, fit.r2),
        lambda: fit.kfold(2),
        lambda: fit.effect("x"),
        lambda: fit.update(rows),
        lambda: fit.save(path),
        lambda: cj.load(path),
        lambda: cj.ab(rows, by="g", outcome="won"),
        lambda: cj.Network.em({"won": ["g"]}, rows),
    ]
    for call in calls:
        owners.clear()
        call()
        assert owners and owners[0].text, call
