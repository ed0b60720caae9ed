"""From MovieLens's ratings.csv to ten films for each user, by Stoker's commands alone.

python examples/movielens.py ratings.csv FOLDER [flags for `stoker train`]
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def stoker(*arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", "stoker", *arguments], text=True)


def main(ratings: Path, folder: Path, *flags: str) -> Any:
    store, run = folder / "ratings.stoker", folder / "run"
    folder.mkdir(parents=True, exist_ok=True)
    stoker("import", ratings, "--source-type", "user", "--target-type", "film", "--out", store)
    results = stoker("train", store, "--task", "link", "--out", run, "--json", *flags)
    stoker("predict", run, "--top", "10", "--out", folder / "films.csv")
    return json.loads(results)


if __name__ == "__main__":
    found = main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
    print(
        "recall@20 {test_recall_at_20:.3f}, popularity {popular_recall_at_20:.3f}".format(**found)
    )
