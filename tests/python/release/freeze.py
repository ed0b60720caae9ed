"""Writes what users keep, and the results that it gives, with the Stoker that is installed.

Run it once for each release that changes a format, with that release first on `PATH`:

    python -m release.freeze tests/python/release/NAME PLANETOID_ROOT
"""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from oracles import nvml
from release.results import RESULTS

WORK = Path("/tmp/stoker-release")  # Runs record where their graphs were.

COMMANDS = """
import edges.csv --weight weight --nodes nodes.csv --id name --label topic --split part
    --features a,b,c --out plain.stoker;
import edges.csv --nodes nodes.csv --id name --label topic --features a,b,c --dtype int8
    --undirected --out int8.stoker;
import edges.csv --nodes nodes.csv --id name --label topic --features a,b,c,income
    --out unscaled.stoker;
import ratings.csv --source-type user --target-type film --relation rates --nodes films.csv
    --nodes-type film --out typed.stoker;
train plain.stoker --out sage {node};
train plain.stoker --out gcn --model gcn {node};
train int8.stoker --out gat --model gat --heads 2 {node};
train unscaled.stoker --out unscaled {node};
train cora --root planetoid --out cora --fanout 5,5 --hidden 4 --epochs 30 --lr 0.03;
train typed.stoker --out link --task link --hidden 8 --epochs 3 --batch-size 64;
doctor --steps 12 --out doctor.json -- python steps.py
"""

STEPS = """
import time, torch, stoker
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 16
    def __getitem__(self, index): return time.sleep(0.05) or torch.ones(4)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def train():
    for batch in torch.utils.data.DataLoader(Slow()):
        with stoker.scope("augment"):
            batch = batch + 1
        model(batch).sum().backward()
        optimizer.step()
"""


def write_tables():
    random = np.random.default_rng(0)
    names = ["007", "7", "Zoë", "=A1", *(f"n{node}" for node in range(4, 60))]
    topics, parts = ["art", "law", "zoo"], ["train", "train", "train", "val", "test"]
    nodes = ["name,a,b,c,income,topic,part"]
    for node, name in enumerate(names):
        x = [*(np.eye(3)[node % 3] + random.normal(0, 0.4, 3)).round(2), random.integers(10**6)]
        labelled = [topics[node % 3], parts[node % 5]] if node != 59 else ["", ""]
        nodes.append(",".join(map(str, [name, *x, *labelled])))
    edges = ["source,target,weight"] + [
        f"{names[a]},{names[(a + 3 * step) % 60]},{step / 4}"
        for a, step in zip(random.integers(60, size=200), random.integers(9, size=200), strict=True)
    ]
    ratings = ["user,film"] + [
        f"{user},{film}"
        for user in range(1, 21)
        for film in 2 * random.choice(15, 8, replace=False) + user % 2
    ]
    films = ["film,long,old"] + [f"{film},{film % 2},{film / 32}" for film in range(29, -1, -1)]
    for name, lines in {"nodes": nodes, "edges": edges, "ratings": ratings, "films": films}.items():
        Path(f"{name}.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


def stoker(*arguments):
    done = subprocess.run([*nvml.STOKER, *map(str, arguments)], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def write_files():
    write_tables()
    Path("steps.py").write_text(STEPS + "train()")
    node = "--fanout 4,4 --hidden 8 --epochs 4 --batch-size 12 --lr 0.03"
    for command in COMMANDS.format(node=node).split(";"):
        subprocess.run([*nvml.STOKER, *command.split()], check=True)
    profiled = STEPS + "with stoker.profile() as run: train()\nrun.save('profile.json')"
    subprocess.run(["python", "-c", profiled], check=True)
    record = ["record", "--out", "recording.csv", "--interval", "0.1", "--", "sleep", "1.5"]
    nvml.stoker(*record, script="gpus=2 1.mig=3:700 util=10").check_returncode()
    for name in ("nodes.csv", "edges.csv", "ratings.csv", "films.csv", "steps.py"):
        Path(name).unlink()


def main(destination, planetoid):
    shutil.copytree(planetoid, WORK / "planetoid", copy_function=shutil.copyfile)
    with contextlib.chdir(WORK):
        write_files()
        shutil.copytree(".", destination, ignore=shutil.ignore_patterns("planetoid", "*.png"))
        results = {name: result(stoker) for name, result in RESULTS.items()}
    lines = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
    (destination / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
