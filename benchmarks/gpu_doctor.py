"""What profiling adds to a step when it also records CUDA events."""

from benchmarks.bench_doctor import overhead
from benchmarks.table import Row


def rows() -> list[Row]:
    return [overhead("cuda", width=2048, batch_size=1024)]
