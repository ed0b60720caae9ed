"""What one process's profile comes to: plain data, which can be saved and diagnosed anywhere."""

from dataclasses import dataclass, field

STAGES = ("loader", "copy", "forward", "backward", "optimizer", "communication", "other")
WARM_UP_STEPS = 2  # the first loads kernels, and in the second DDP rebuilds its buckets
TRACE_RANGE = "stoker: waiting for the loader"
"""What a `torch.profiler` trace calls the loader stage."""


@dataclass
class Timing:
    """Where one rank's time went. Stages do not overlap, and add up to the whole.

    With a GPU this is the GPU's time, so a wait counts only while the GPU has nothing left to do.
    """

    rank: int = 0
    steps: int = 0
    stages: dict[str, float] = field(default_factory=dict)
    on_gpu: bool = False

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())

    def share(self, stage: str) -> float:
        return self.stages.get(stage, 0) / self.seconds if self.seconds else 0

    def milliseconds(self, stage: str | None = None) -> float:
        """Per step, of one stage or of all."""
        seconds = self.seconds if stage is None else self.stages.get(stage, 0)
        return 1000 * seconds / max(self.steps, 1)

    def portion(self, stage: str, unit: str = "step") -> str:
        whole = f"{self.milliseconds():,.1f} ms"
        whole = f"each {whole} {unit}" if self.steps else whole
        return f"{self.milliseconds(stage):,.1f} ms of {whole}"


@dataclass
class Loader:
    """The loader that was waited for longest."""

    name: str = "DataLoader"
    kind: str = "torch"
    """ "torch", "pyg" for PyG's neighbour loaders, "graphs" for its `DataLoader`, or "stoker"."""
    workers: int = 0
    pin_memory: bool = False
    persistent_workers: bool = False
    prefetch_factor: int | None = None
    backend: str | None = None
    iterable: bool = False
    """Whether its data set is a stream, which each worker would read whole."""
    unpacked: str = ""
    """Why Stoker's `DataLoader` handles each graph in Python, if it does."""
    batches: int = 0
    samples: int = 0
    """0 without a `batch_size`."""
    waited: float = 0
    computed: float = 0
    """The CPU seconds of the waiting thread: far below `waited` if it sleeps or reads disks."""
    part_seconds: dict[str, float] = field(default_factory=dict)
    part_bytes: dict[str, int] = field(default_factory=dict)
    queued: int = 0
    """The queue's depth, summed over batches."""

    @property
    def uses_workers(self) -> bool:
        """Whether `num_workers` has any effect on it."""
        return self.kind != "stoker" or bool(self.unpacked)


@dataclass
class Evaluation:
    """Validation and the test: the batches that no backward pass followed."""

    batches: int
    timing: Timing
    """Its steps are batches, without those of the warm-up."""
    loader: Loader | None = None


@dataclass
class Memory:
    """Torch's allocator on the model's GPU, in bytes."""

    total: int
    peak_allocated: int
    peak_reserved: int
    retries: int = 0
    peak_by_stage: dict[str, int] = field(default_factory=dict)


@dataclass
class Profile:
    timing: Timing = field(default_factory=Timing)
    """Of training, without its warm-up; in a run that had nothing else, of those."""
    steps: int = 0
    period: list[float] | None = None
    """When `timing` began and ended, in seconds since the epoch."""
    scopes: dict[str, float] = field(default_factory=dict)
    gpu_scopes: dict[str, float] = field(default_factory=dict)
    loader: Loader | None = None
    evaluation: Evaluation | None = None
    memory: Memory | None = None

    torch_version: str = ""
    torch_cuda: str | None = None
    visible_devices: str | None = None
    model_device: str | None = None
    batch_device: str | None = None
    """Where batches are as the loader gives them."""
    gpu_uuid: str | None = None
    data_parallel: bool = False
    reductions_per_update: float = 0
    """Backward passes that all-reduce, for each step of the optimiser."""
    whole_graph_edges: int | None = None

    threads: int = 1
    cores: list[int] = field(default_factory=list)
    starved: float | None = None
    """The share of the time in which the training thread could run but had no core."""
    error: str | None = None
    """The kind of exception that ended the run, as `failure.failure_of` gives it."""

    @property
    def seconds(self) -> float:
        """Of all that was timed."""
        return self.timing.seconds + (self.evaluation.timing.seconds if self.evaluation else 0)
