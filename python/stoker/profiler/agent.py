"""Runs inside each process that `stoker doctor` watches, and leaves its profile in a folder."""

import atexit
import json
import os
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch

from stoker.profiler.failure import failure_of
from stoker.profiler.summary import WARM_UP_STEPS, Profile
from stoker.profiler.tracker import Tracker
from stoker.profiler.window import Window

_WINDOW_STEPS = 5
_LONGEST_WINDOW_SECONDS = 2
_SAVE_SECONDS = 0.5  # how much is lost if the process is killed


class Agent:
    """Times the process's steps. Subclasses say what happens between them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._tracker = Tracker(self._between_steps)
        self._saved = 0.0
        self._tracker.start()
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=self._after_fork)

    def _between_steps(self, tracker: Tracker) -> None:
        count = tracker.trained + tracker.evaluated
        if time.monotonic() - self._saved > _SAVE_SECONDS or count.bit_count() == 1:
            self._save()

    def _anew(self) -> None:
        """Starts another like this one, in a forked child."""
        type(self)(self._folder)

    def _save(self, error: BaseException | None = None) -> None:
        self._saved = time.monotonic()
        if torch.utils.data.get_worker_info() is not None:
            return
        with suppress(RuntimeError):  # from a GPU that has failed
            profile = self._tracker.summary()
            if error is not None:
                profile.error = failure_of(error)
            self._keep(profile)

    def _keep(self, profile: Profile) -> None:
        self._write("profile", asdict(profile))

    def _write(self, kind: str, data: object) -> None:
        with suppress(OSError):  # the script goes on, whatever has become of its doctor
            draft = self._folder / f"{self._pid}.draft"
            draft.write_text(json.dumps(data))
            draft.rename(draft.with_suffix(f".{kind}"))

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._finish()

    def _finish(self) -> None:
        self._tracker.stop()
        self._save(getattr(sys, "last_value", None))

    def _after_fork(self) -> None:
        """A child of a process that has not trained yet may be a rank; any other is a worker."""
        tracker = self._tracker
        if tracker.timeline.thread is None:
            return
        untrained = tracker.steps == 0 and tracker.timeline.stage == "other"
        tracker.abandon()
        if untrained and not torch.cuda._is_in_bad_fork():
            self._anew()


class Watcher(Agent):
    """Also traces a few steps, and ends the script after `most_steps`."""

    def __init__(self, folder: Path, most_steps: int | None) -> None:
        self._most_steps = most_steps
        self._window = Window(folder / f"{os.getpid()}.trace")
        self._window_steps = min(_WINDOW_STEPS, (most_steps or sys.maxsize) // 4)
        self._window_opened = 0.0
        self._window_is_due = self._window_steps > 0
        super().__init__(folder)
        # The step after the window is left out too: other ranks may still be closing theirs.
        self._tracker.warm_up_steps += self._window_steps and self._window_steps + 1

    def _between_steps(self, tracker: Tracker) -> None:
        progress = tracker.progress()
        if self._window_is_due and progress == WARM_UP_STEPS:
            self._window_is_due, self._window_opened = False, time.monotonic()
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                self._window.open(on_gpu=tracker.timeline.gpu_clock is not None)
            tracker.timeline.skip()
        elif self._window_opened and (
            progress >= WARM_UP_STEPS + self._window_steps
            or time.monotonic() - self._window_opened > _LONGEST_WINDOW_SECONDS
        ):
            self._close_window()
            tracker.timeline.skip()
        super()._between_steps(tracker)
        if self._most_steps and progress >= self._most_steps:
            self._save()
            raise SystemExit(0)

    def _anew(self) -> None:
        Watcher(self._folder, self._most_steps)

    def _finish(self) -> None:
        super()._finish()
        self._write("spans", self._tracker.timeline.spans_since_epoch())
        self._close_window()  # last, as it waits for the GPU

    def _close_window(self) -> None:
        self._window_opened = 0
        with suppress(RuntimeError, OSError), warnings.catch_warnings(action="ignore"):
            self._window.close()
