"""Neighbour search on torch-cluster, which runs on the GPU."""

import importlib.util

import torch
from torch import Tensor

INSTALLED = importlib.util.find_spec("torch_cluster") is not None


def candidate_edges(pos: Tensor, r: float, batch: Tensor) -> Tensor:
    """All pairs of different points within ``r``, and perhaps a few just past it, sorted."""
    import torch_cluster

    # It wants the graphs in order, and none of them empty.
    graph, order = batch.unique(return_inverse=True)[1].sort(stable=True)
    points, cap = pos[order].contiguous(), 64
    while True:
        pairs = torch_cluster.radius(points, points, r * (1 + 1e-6), graph, graph, cap)
        if pairs.numel() == 0 or pairs[0].bincount().max() < cap:
            break
        cap *= 4  # some point has reached the cap, so it may have lost neighbours
    receiver, sender = order[pairs[:, pairs[0] != pairs[1]]]
    return torch.stack([sender, receiver])[:, (receiver * len(pos) + sender).argsort()]
