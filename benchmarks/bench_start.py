"""Small runs from the shell to the result, beside what importing PyG alone takes."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.table import Row, print_table
from benchmarks.workloads import REAL_GRAPHS

_REPEATS = 5


def timed(label: str, command: list[str], folder: str) -> Row:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start

    once()  # It fills the page cache, and has PyG prepare Cora.
    return Row(f"`{label}`", f"{statistics.median(once() for _ in range(_REPEATS)):.1f} s")


def main() -> None:
    stoker, alone = str(Path(sys.executable).with_name("stoker")), "import torch_geometric"
    with tempfile.TemporaryDirectory() as folder:
        graphs = ["demo"]
        if (planetoid := REAL_GRAPHS / "planetoid").exists():
            shutil.copytree(planetoid, Path(folder, "data"), copy_function=shutil.copyfile)
            for each in Path(folder, "data").glob("**/"):
                each.chmod(0o700)
            graphs.append("cora")
        rows = [timed(f"stoker train {name}", [stoker, "train", name], folder) for name in graphs]
        rows.append(timed(f'python -c "{alone}"', [sys.executable, "-c", alone], folder))
    print_table(rows)


if __name__ == "__main__":
    main()
