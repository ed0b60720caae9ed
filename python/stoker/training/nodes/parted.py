"""A node run's view of a graph in parts. A node's inputs are made by the rank that owns it."""

import copy
from dataclasses import replace
from functools import partial
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from stoker.graph import EdgeSet, Graph, NodeSet
from stoker.graph.part import HeldLists, HeldRows, index_of
from stoker.runtime.ranks import job_ranks
from stoker.sampling.options import Resources
from stoker.table.chunks import in_chunks
from stoker.training.data.encoding import Encoded, Encodings, with_inputs
from stoker.training.data.features import CODES, FEATURES, features_of, table_of
from stoker.training.data.owners import Owners, at_hand, in_step, places_in
from stoker.training.nodes.shape import NodeShape
from stoker.training.nodes.view import StoredView, input_width


def view_of(graph: Graph, shape: NodeShape, encodings: Encodings, model: str) -> StoredView:
    return (PartView if graph.part else StoredView)(graph, shape, encodings, model)


class PartView(StoredView):
    """All ranks must ask it for as many batches, and for `whole`, together and from one thread."""

    def __init__(self, graph: Graph, shape: NodeShape, encodings: Encodings, model: str) -> None:
        self._lists = cast(HeldLists, graph.edges.neighbors)
        super().__init__(graph, shape, encodings, model, Resources(distributed=True))
        self.owners = Owners(job_ranks(), self._lists.owners.__getitem__)
        self._make_inputs = super().inputs

    def for_all_nodes(self) -> Self:
        """With each node's inputs made once, and not for each batch that has it."""
        twin = copy.copy(self)
        twin._make_inputs = partial(_read_inputs, self.whole().nodes)
        return twin

    def inputs(self, nodes: Tensor) -> Encoded:
        return Encoded(*self.owners.ask(nodes, self._make_inputs))

    def attended_columns(self, edges: Tensor) -> Tensor:
        return Owners.of(self._lists).ask(edges, lambda own: [self.edge_columns(own)])[0]

    def _with_all_inputs(self) -> NodeSet:
        """A rank may hold a node's row without the list whose columns' mean belongs in it."""
        if not self._edge_width:
            return super()._with_all_inputs()
        x, width = features_of(self.nodes), input_width(self.shape, self.encodings)
        held = x if isinstance(x, HeldRows) else self._own_rows()
        chunks = in_step(self.owners.ranks, [*in_chunks(held.held_ids(), 8 * width)])
        nodes = NodeSet(self.nodes.num_nodes, {FEATURES: held}, ids=self.nodes.ids)
        return with_inputs(nodes, map(self.inputs, chunks), width)

    def _own_rows(self) -> HeldRows:
        """Rows of no width, for the nodes that this rank owns."""
        part, owners = self._lists.part, self._lists.owners
        own = (owners == part.index).numpy()
        index = index_of(torch.from_numpy(np.packbits(own, bitorder="little")))
        return HeldRows(part, torch.empty(int(own.sum()), 0), len(own), owners, index)

    def _no_edges(self) -> EdgeSet:
        lists, zeros = self._lists, torch.zeros_like(self.edges.offsets)
        none = replace(lists, values=lists.values[:0], num_rows=0, loops=None)
        return EdgeSet(zeros, cast(Tensor, replace(none, whole_offsets=zeros, offsets=zeros)))


def _read_inputs(made: NodeSet, nodes: Tensor) -> Encoded:
    x, codes = features_of(made), made.attributes.get(CODES)
    rows = table_of(made).gather(places_in(x, nodes)).float()
    if codes is None:
        return Encoded(rows, torch.empty(len(nodes), 0, dtype=torch.int32))
    return Encoded(rows, at_hand(codes)[places_in(codes, nodes)])
