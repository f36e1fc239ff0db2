"""Neighbour search beside vesin and torch-cluster, which must be installed for this."""

from functools import partial

import torch
import torch_cluster
import vesin
from ase.build import bulk
from measure import describe_machine, milliseconds, print_header, print_row
from tensor_product import molecules

from pyg_gauge.datasets import QM9
from pyg_gauge.geometry import find_neighbors

if __name__ == "__main__":
    print(describe_machine())
    print_header("Cutoff 5 Å", "Peer, ms", "Ours, ms", "Ratio")
    batch = molecules(QM9("datasets/qm9"), 32)
    peer = partial(torch_cluster.radius_graph, batch.pos, 5.0, batch.batch, max_num_neighbors=32)
    times = milliseconds(peer, partial(find_neighbors, batch.pos, 5.0, batch.batch))
    print_row("32 QM9 molecules; torch-cluster", *times, times[0] / times[1])
    for repeats in (3, 15, 30):
        atoms = bulk("Si", cubic=True).repeat(repeats)
        atoms.rattle(0.1, seed=0)
        pos, cell = torch.tensor(atoms.positions), torch.tensor(atoms.cell.array)
        search = vesin.NeighborList(cutoff=5.0, full_list=True)
        peer = partial(search.compute, atoms.positions, atoms.cell.array, True, "ijS")
        times = milliseconds(peer, partial(find_neighbors, pos, 5.0, cell=cell))
        print_row(f"{len(atoms):,} atoms of periodic silicon; vesin", *times, times[0] / times[1])
