"""A short `stoker train`, with its validation and test, and the most memory that it took."""

import json
import tempfile
from pathlib import Path

from benchmarks.limits import peak_of_own_group
from benchmarks.step.measure import arguments
from stoker.training.train import train


def main() -> None:
    notes: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        train(arguments() | {"epochs": 1, "device": "cpu"}, Path(folder, "run"), note=notes.append)
    plan = next(note for note in notes if "sampling on" in note)
    print(json.dumps({"peak": peak_of_own_group(), "plan": plan}))


if __name__ == "__main__":
    main()
