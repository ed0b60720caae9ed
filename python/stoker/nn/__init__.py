"""PyG's layers and models, computed by kernels that never build a message per edge.

Each layer subclasses PyG's and leaves to it the calls that the kernels do not cover. PyG generates
part of GAT's code for those from the `edge_updater_type` comment, so it must stay.
"""

from stoker.nn.gat import GATConv
from stoker.nn.gatv2 import GATv2Conv
from stoker.nn.gcn import GCNConv
from stoker.nn.gin import GINConv
from stoker.nn.hetero import HeteroConv
from stoker.nn.models import GAT, GCN, GIN, GraphSAGE
from stoker.nn.rgcn import RGCNConv
from stoker.nn.sage import SAGEConv

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GraphSAGE",
    "HeteroConv",
    "RGCNConv",
    "SAGEConv",
]
