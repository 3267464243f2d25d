"""Progress bars for long work, shown only in a terminal or a notebook."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

lazy from IPython.display import display
lazy from rich.console import Console
lazy from rich.progress import Progress, TaskID, TimeElapsedColumn

DISPLAY_DELAY_SECONDS = 1.0
"""Seconds before a bar appears: quick work neither flickers nor pays for importing Rich."""

REFRESH_INTERVAL_SECONDS = 0.2


@dataclass(eq=False)
class ProgressTask:
    """Work in progress. Without a ``total`` its bar shows only the elapsed time."""

    description: str
    total: int | None
    completed: int = 0
    start_time: float = field(default_factory=time.monotonic)


_active_tasks: list[ProgressTask] = []


@contextmanager
def show_progress(
    description: str, total: int | None = None, *, delay_seconds: float = DISPLAY_DELAY_SECONDS
) -> Iterator[ProgressTask]:
    """Show a transient bar after ``delay_seconds``. Nested blocks use the outermost delay."""
    task = ProgressTask(description, total)
    if not _is_interactive():
        yield task
        return
    # A thread draws, since the work may not return to Python for a long time.
    finished, is_outermost = threading.Event(), not _active_tasks
    thread = threading.Thread(target=_draw_bars, args=[finished, delay_seconds], daemon=True)
    try:
        _active_tasks.append(task)
        if is_outermost:
            thread.start()
        yield task
    finally:
        finished.set()
        if is_outermost:
            # An exception's traceback can keep inner generators from ending.
            _active_tasks.clear()
            thread.join()
        elif task in _active_tasks:
            _active_tasks.remove(task)


def track_progress[Item](iterable: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield the items, and count them on a bar as `show_progress` shows it.

    Examples
    --------
    >>> sum(track_progress(range(4), 4, "Adding"))
    6
    """
    with show_progress(description, total) as task:
        for item in iterable:
            yield item
            task.completed += 1


def _is_interactive() -> bool:
    """Workers share their caller's terminal, and must leave it to the caller."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or multiprocessing.parent_process():
        return False
    return _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _draw_bars(finished: threading.Event, delay_seconds: float) -> None:
    if finished.wait(delay_seconds):
        return
    # Rich's live display would need ipywidgets in a notebook.
    empty_output = {"text/plain": ""}
    cell = display(empty_output, raw=True, display_id=True) if _is_notebook() else None
    task_ids: dict[ProgressTask, TaskID] = {}
    with Progress(
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,  # What the work prints must stay in the user's pipe.
        disable=cell is not None,
    ) as progress:
        while not finished.is_set():
            _update_tasks(progress, task_ids, time.monotonic() - delay_seconds)
            progress.refresh()
            if cell is not None:
                cell.update(progress.make_tasks_table(progress.tasks))
            finished.wait(REFRESH_INTERVAL_SECONDS)
    if cell is not None:
        cell.update(empty_output, raw=True)


def _update_tasks(progress: Progress, task_ids: dict[ProgressTask, TaskID], cutoff: float) -> None:
    """Make ``progress`` hold the active tasks that started by the time ``cutoff``."""
    visible = [task for task in _active_tasks.copy() if task.start_time <= cutoff]
    for task in task_ids.keys() - visible:
        progress.remove_task(task_ids.pop(task))
    for task in visible:
        if task not in task_ids:
            task_ids[task] = progress.add_task(task.description, True, task.total, task.completed)
            progress.tasks[-1].start_time = task.start_time
        progress.update(task_ids[task], completed=task.completed)
