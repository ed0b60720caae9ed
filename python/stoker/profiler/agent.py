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
from stoker.profiler.tracker import WARM_UP_STEPS, Tracker
from stoker.profiler.window import Window

_WINDOW_STEPS = 5
_LONGEST_WINDOW_SECONDS = 2
_SAVE_SECONDS = 0.5  # how much is lost if the process is killed


class Agent:
    def __init__(self, folder: Path, most_steps: int | None) -> None:
        self._folder, self._most_steps = folder, most_steps
        self._pid = os.getpid()
        self._tracker = Tracker(self._between_steps)
        self._window = Window(folder / f"{self._pid}.trace")
        self._window_steps = min(_WINDOW_STEPS, (most_steps or sys.maxsize) // 4)
        self._window_opened = self._saved = 0.0
        # The step after the window is left out too: other ranks may still be closing theirs.
        self._tracker.warm_up_steps += self._window_steps and self._window_steps + 1
        self._tracker.start()
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._after_fork)

    def _between_steps(self, tracker: Tracker) -> None:
        now = time.monotonic()
        if self._window_steps and tracker.steps == WARM_UP_STEPS:
            self._window_opened = now
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                self._window.open(on_gpu=tracker.timeline.gpu_clock is not None)
            tracker.timeline.skip()
        elif self._window_opened and (
            tracker.steps >= WARM_UP_STEPS + self._window_steps
            or now - self._window_opened > _LONGEST_WINDOW_SECONDS
        ):
            self._close_window()
            tracker.timeline.skip()
        if now - self._saved > _SAVE_SECONDS or tracker.steps.bit_count() == 1:
            self._save()
        if self._most_steps and tracker.progress() >= self._most_steps:
            self._save()
            raise SystemExit(0)

    def _close_window(self) -> None:
        self._window_opened = 0
        with suppress(RuntimeError, OSError), warnings.catch_warnings(action="ignore"):
            self._window.close()

    def _save(self, error: BaseException | None = None) -> None:
        self._saved = time.monotonic()
        if torch.utils.data.get_worker_info() is not None:
            return
        with suppress(RuntimeError):  # from a GPU that has failed
            profile = self._tracker.summary()
            if error is not None:
                profile.error = failure_of(error)
            self._write("profile", asdict(profile))

    def _write(self, kind: str, data: object) -> None:
        with suppress(OSError):  # the script goes on, whatever has become of its doctor
            draft = self._folder / f"{self._pid}.draft"
            draft.write_text(json.dumps(data))
            draft.rename(draft.with_suffix(f".{kind}"))

    def _finish(self) -> None:
        if os.getpid() == self._pid:
            self._tracker.stop()
            self._save(getattr(sys, "last_value", None))
            self._write("spans", self._tracker.timeline.spans_since_epoch())
            self._close_window()  # last, as it waits for the GPU

    def _after_fork(self) -> None:
        """A child of a process that has not trained yet may be a rank; any other is a worker."""
        tracker = self._tracker
        if tracker.timeline.thread is None:
            return
        untrained = tracker.steps == 0 and tracker.timeline.stage == "other"
        tracker.abandon()
        if untrained and not torch.cuda._is_in_bad_fork():
            Agent(self._folder, self._most_steps)
