"""Training on a database's labels on a GPU: replayed steps, against eager ones and the CPU."""

import importlib.util
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch
from torch.testing import assert_close

import stoker
from oracles.simulator import needs_gpu
from stoker.cli import main
from stoker.nn.capture.recording import Recording
from stoker.training.loop.trainer import Trainer
from stoker.training.tasks.relational import RelationalPrediction
from stoker.training.train import new_settings

_LIBRARIES = "duckdb", "pandas", "pyarrow", "sklearn"


@needs_gpu
@unittest.skipUnless(all(map(importlib.util.find_spec, _LIBRARIES)), "it imports tables")
class RelationalTraining(unittest.TestCase):
    def test_replayed_steps_reach_the_cpus_weights(self):
        from oracles import shop

        folder, tables = Path(self.enterContext(tempfile.TemporaryDirectory())), shop.shop()
        with self.assertRaises(SystemExit):
            main(["import", *map(str, shop.write(tables, folder))])
        shop.labels(tables).to_csv(folder / "labels.csv", index=False)
        flags = {"labels": str(folder / "labels.csv"), "entity": "customer", "target": "active"}
        flags |= {"graph": "", "task": "relational", "fanout": "4,3", "hidden": 8, "dropout": 0}
        settings = new_settings(flags | {"batch_size": 32, "steps": 8, "epochs": 1, "lr": 1e-3})
        task = RelationalPrediction(stoker.open(folder / "store"), settings)
        found = []
        with mock.patch.object(
            Recording, "step", autospec=True, side_effect=Recording.step
        ) as step:
            for device in torch.device("cuda", 0), torch.device("cpu"):
                trainer = Trainer(task, settings, device)
                (epoch,) = trainer.epochs()
                found.append((epoch.metrics["val_loss"], trainer.model.state_dict()))
        self.assertGreaterEqual(step.call_count, 3)
        assert_close(*found, rtol=0, atol=1e-3, check_device=False)
