"""PyG's Lightning data module on Stoker's sampler, in one process or under DDP.

python examples/lightning_sage.py --devices 2

With PyG 2.6, import pytorch_lightning in place of lightning.
"""

import argparse
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.datasets import Planetoid
from torch_geometric.nn.models import GraphSAGE

from stoker import NeighborSampler


class Classifier(lightning.LightningModule):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.sage = GraphSAGE(features, 64, 2, classes, dropout=0.5)

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The seeds' scores and labels."""
        return self.sage(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size]

    def training_step(self, batch: Any) -> Tensor:
        return cross_entropy(*self(batch))

    def test_step(self, batch: Any) -> None:
        scores, labels = self(batch)
        accuracy = (scores.argmax(1) == labels).float().mean()
        self.log("accuracy", accuracy, batch_size=len(labels), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main(root: str = "data", devices: int = 1) -> float:
    lightning.seed_everything(0, verbose=False)
    data: Any = Planetoid(root, "Cora")[0]
    del data.val_mask
    module = LightningNodeData(
        data,
        node_sampler=NeighborSampler(data, [10, 5]),  # was: num_neighbors=[10, 5]
        batch_size=32 // devices,
        eval_loader_kwargs={"num_neighbors": [-1, -1], "batch_size": 500},
    )
    model = Classifier(data.num_features, int(data.y.max()) + 1)
    trainer = lightning.Trainer(
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        max_epochs=4,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, datamodule=module)
    accuracy = trainer.test(model, datamodule=module, verbose=False)[0]["accuracy"]
    trainer.print(f"test accuracy {accuracy:.3f}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data", help="where Planetoid keeps Cora")
    parser.add_argument("--devices", type=int, default=1)
    main(**vars(parser.parse_args()))
