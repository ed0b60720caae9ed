"""A GNN that waits for its data.

    stoker doctor --steps 30 -- python starved_gnn.py   # names the cause
    stoker doctor --try -- python starved_gnn.py        # measures each fix
    stoker run starved_gnn.py                           # keeps the gain

PyG's loader needs pyg-lib or torch-sparse. With `--stoker`, the script makes the change itself.
"""

import sys
import time

import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn.models import GraphSAGE

NODES, DEGREE, FEATURES, HIDDEN, CLASSES = 500_000, 30, 256, 8, 10

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
data = Data(
    x=torch.rand(NODES, FEATURES),
    y=torch.randint(CLASSES, (NODES,)),
    edge_index=torch.randint(NODES, (2, NODES * DEGREE)),
)
if "--stoker" in sys.argv:
    import stoker

    loader: NeighborLoader = stoker.NeighborLoader(data, [15, 10], batch_size=1024, device=device)
else:
    loader = NeighborLoader(data, [15, 10], batch_size=1024)

encoder = torch.nn.Linear(FEATURES, HIDDEN).to(device)
model = GraphSAGE(HIDDEN, HIDDEN, num_layers=2, out_channels=CLASSES).to(device)
optimizer = torch.optim.Adam([*encoder.parameters(), *model.parameters()])
start = time.perf_counter()
for batch in loader:
    batch = batch.to(device)
    logits = model(encoder(batch.x), batch.edge_index)[: batch.batch_size]
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
    optimizer.step()
if device == "cuda":
    torch.cuda.synchronize()
print(f"One epoch took {time.perf_counter() - start:.1f} s")
