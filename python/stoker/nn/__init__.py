"""PyG's layers and models, computed by kernels that never build a message per edge.

Each layer subclasses PyG's and leaves to it the calls that the kernels do not cover. PyG generates
part of GAT's code for those from the `edge_updater_type` comment, so it must stay.
"""

from stoker.nn.gat import GATConv
from stoker.nn.gcn import GCNConv
from stoker.nn.models import GAT, GCN, GraphSAGE
from stoker.nn.sage import SAGEConv

__all__ = ["GAT", "GCN", "GATConv", "GCNConv", "GraphSAGE", "SAGEConv"]
