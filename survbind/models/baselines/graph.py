"""GraphSAGE (Hamilton et al., 2017) over packed bags, with no dense adjacency matrix."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from torch import Tensor, nn

from survbind.data.bags import PackedBags, bag_means

_REACH = 1.5  # in tile widths, along either axis: the eight tiles around one


class GraphSage(nn.Module):
    """`W x_i + V mean(x_j for each neighbour j of i) + b`.

    A tile with coordinates neighbours those around it on its slide. A patient's other vectors form
    a complete graph with self-loops, so they share one mean, and `V` is applied once for them all.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)

    def forward(self, bags: PackedBags) -> Tensor:
        vectors, patients = bags.vectors.float(), len(bags.present)
        if bags.places is None:
            means = self.neighbours(bag_means(vectors, bags.owner, patients))
            return self.own(vectors) + means.index_select(0, bags.owner)

        graph = tile_graph(bags.places, bags.owner.cpu().numpy())
        indices, offsets = (
            torch.from_numpy(part).to(vectors.device, torch.int64)
            for part in (graph.indices, graph.indptr[:-1])
        )
        means = nn.functional.embedding_bag(indices, vectors, offsets, mode="mean")
        loose = torch.from_numpy(np.isnan(bags.places[:, 1])).to(vectors.device)
        owner = bags.owner[loose]
        means[loose] = bag_means(vectors[loose], owner, patients)[owner]
        return self.own(vectors) + self.neighbours(means)


def tile_graph(places: np.ndarray, owner: np.ndarray) -> csr_array:
    """Which vectors are adjacent tiles of one patient's one slide."""
    located = np.flatnonzero(~np.isnan(places[:, 1]))
    apart = 2 * _REACH * np.column_stack([owner, places[:, 0]])
    points = np.hstack([apart, places[:, 1:]])[located]
    pairs = located[KDTree(points).query_pairs(_REACH, p=np.inf, output_type="ndarray")]
    ends = pairs.ravel(), pairs[:, ::-1].ravel()
    return csr_array((np.ones(pairs.size, bool), ends), shape=(len(places), len(places)))
