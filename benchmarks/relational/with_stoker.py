"""Times the epochs of `stoker train --labels`, and saves its graph and first model for PyG."""

import json
import sys
from dataclasses import asdict
from typing import Any

import torch

import stoker
from stoker.training.loop.trainer import Trainer
from stoker.training.relational.model import SPANS
from stoker.training.tasks.relational import RelationalPrediction
from stoker.training.train import new_settings


def main(flags: dict[str, Any], epochs: int, path: str) -> None:
    settings = new_settings(flags | {"task": "relational", "epochs": epochs, "patience": epochs})
    task = RelationalPrediction(stoker.open(settings.graph), settings)
    trainer = Trainer(task, settings, torch.device("cpu"))
    model: Any = trainer.model
    last = torch.arange(task.splits["train"].size(1))[-settings.batch_size :]
    with torch.no_grad():
        output = model.eval()(trainer.train.loader.collate_fn(last))
    saved = {
        "data": task.graph.to_pyg().to_dict(),
        "seeds": task.splits["train"],
        "y": task.answers()[0],
        "spans": SPANS,
        "settings": asdict(settings),
        "weights": model.state_dict(),
        "categories": {
            name: each.categories.starts
            for name, each in model.inputs.items()
            if each.categories.width
        },
        "output": output,
    }
    torch.save(saved, path)
    print(json.dumps([epoch.seconds for epoch in trainer.epochs()]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
