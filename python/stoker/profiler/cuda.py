"""What the profiler asks of the model's GPU. Nothing here waits for it."""

import torch

from stoker.profiler.summary import Memory


class CudaClock:
    """Marks only the stream that the model runs on: a copy on another keeps no kernel waiting,
    and the times of two streams do not add up."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.current_stream(device)
        self._spare: list[torch.cuda.Event] = []

    def follow_model(self) -> None:
        if not self.paused():
            self._stream = torch.cuda.current_stream(self._device)

    def paused(self) -> bool:
        try:
            return torch.cuda.is_current_stream_capturing()
        except RuntimeError:  # an earlier kernel failed, which is for the script to find and report
            return True

    def mark(self) -> torch.cuda.Event | None:
        if self.paused():
            return None
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        try:
            event.record(self._stream)
        except RuntimeError:
            return None
        return event

    def release(self, event: torch.cuda.Event) -> None:
        self._spare.append(event)


class MemoryWatch:
    """Finds each stage's peak without resetting torch's, which the script may be reading too."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._total = torch.cuda.get_device_properties(device).total_memory
        self._peak = torch.cuda.max_memory_allocated(device)
        self._by_stage: dict[str, int] = {}

    def after(self, stage: str) -> None:
        """Exact for a stage that sets a new peak; for any other, what it leaves allocated."""
        peak = torch.cuda.max_memory_allocated(self._device)
        seen = peak if peak > self._peak else torch.cuda.memory_allocated(self._device)
        self._peak = peak
        self._by_stage[stage] = max(seen, self._by_stage.get(stage, 0))

    def summary(self) -> Memory:
        stats = torch.cuda.memory_stats(self._device)
        return Memory(
            self._total,
            stats.get("allocated_bytes.all.peak", 0),
            stats.get("reserved_bytes.all.peak", 0),
            stats.get("num_alloc_retries", 0),
            dict(self._by_stage),
        )


def uuid_of(device: torch.device) -> str | None:
    """As NVML writes it. Older versions of torch do not tell."""
    uuid = getattr(torch.cuda.get_device_properties(device), "uuid", None)
    return None if uuid is None else f"GPU-{uuid}"
