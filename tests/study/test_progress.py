"""Progress bars. The tests wait for output, never for a time to pass."""

import io
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from wilks.progress import show_progress, track_progress

DEADLOCK_TIMEOUT_SECONDS = 60


class Terminal(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.is_terminal, self.changed = is_terminal, threading.Condition()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def wait_for_text(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), DEADLOCK_TIMEOUT_SECONDS)


def attach_terminal(monkeypatch, is_terminal=True):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal(is_terminal))
    return terminal


def count_display_threads():
    thread_count = threading.active_count()
    with show_progress("Fitting", delay_seconds=0):
        return threading.active_count() - thread_count


def test_nested_work_shows_in_a_terminal_until_it_is_interrupted(monkeypatch):
    terminal, thread_count = attach_terminal(monkeypatch), threading.active_count()
    with pytest.raises(KeyboardInterrupt), show_progress("Fitting", delay_seconds=0):
        unfinished = track_progress(range(5), 5, "Counting")
        assert [next(unfinished) for _ in range(3)] == [0, 1, 2]
        assert all(map(terminal.wait_for_text, ["Fitting", "Counting", "40%"]))
        raise KeyboardInterrupt
    assert threading.active_count() <= thread_count
    with show_progress("Computing", delay_seconds=0):
        assert terminal.wait_for_text("Computing")


def test_work_that_ends_within_the_delay_shows_nothing(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    with show_progress("Fitting", delay_seconds=3600):
        pass
    assert not terminal.getvalue()


def test_only_the_main_thread_of_the_main_process_draws(monkeypatch):
    attach_terminal(monkeypatch)
    assert count_display_threads() == 1
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(count_display_threads).result() == 0
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    assert count_display_threads() == 0


def test_a_pipe_gets_no_bar(monkeypatch):
    pipe = attach_terminal(monkeypatch, is_terminal=False)
    assert count_display_threads() == 0
    assert not pipe.getvalue()


def test_a_notebook_gets_an_output_that_is_updated_and_erased(monkeypatch):
    pipe, outputs = attach_terminal(monkeypatch, is_terminal=False), []
    updated = threading.Event()

    def record_output(output, raw=False):
        outputs.append(output)
        updated.set()

    def display(output, raw, display_id):
        return SimpleNamespace(update=record_output)

    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    with show_progress("Fitting", delay_seconds=0):
        assert updated.wait(DEADLOCK_TIMEOUT_SECONDS)
    assert "Fitting" in outputs[0]._repr_mimebundle_(None, None)["text/html"]
    assert outputs[-1] == {"text/plain": ""}
    assert not pipe.getvalue()
