"""QM9's splits on the geometries that RDKit builds, for models that are given SMILES."""

from pathlib import Path

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import QM9
from ..datasets._flat import FlatStructures
from ..datasets.qm9_conformers import built_conformers
from ..models import MoleculeNet
from .task import Split, fingerprint


def generated_splits(dataset: QM9, y: Tensor, model: MoleculeNet) -> dict[str, Split]:
    """The usual splits, without the molecules that cannot be built.

    Training draws among a molecule's conformers, since none need be the one that was labelled.
    Validation and test get the one that ``pyg-gauge predict`` would build.
    """
    built = built_conformers(dataset.smiles, Path(dataset.processed_dir))
    sizes = built.pop("sizes")
    molecules = FlatStructures(built, {"y": y.numpy()}, np.r_[0, sizes.cumsum()])
    content = fingerprint(*built.values(), y)

    def split(members: Tensor, any_conformer: bool) -> Split:
        def collate(rows: Tensor) -> Data:
            batch = molecules.collate(members[rows])
            choices = batch.pos.size(1) if any_conformer else 1
            drawn = np.random.default_rng(rows.tolist()).integers(choices, size=len(rows))
            batch.pos = batch.pos[np.arange(len(batch.pos)), drawn[batch.batch]]
            return model.prepare(batch)

        return Split(len(members), collate, fingerprint(content, members))

    return {
        name: split(members[sizes[members] > 0], any_conformer=name == "train")
        for name, members in dataset.get_idx_split().items()
    }
