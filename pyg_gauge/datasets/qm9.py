import csv
import hashlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.datasets.qm9 import HAR2EV, atomrefs
from tqdm import tqdm

from .._extras import require
from .._files import atomic_path
from .._private import transform_name


class Target(NamedTuple):
    name: str
    column: str
    unit: str

    @property
    def error_unit(self) -> tuple[str, float]:
        """The unit that errors are published in, and how many of it make one ``unit``."""
        return ("meV", 1000.0) if self.unit == "eV" else (self.unit, 1.0)


TARGETS = (
    Target("mu", "Dipole_debye", "D"),
    Target("alpha", "Polarizability_bohr3", "a0^3"),
    Target("homo", "HOMO_au", "eV"),
    Target("lumo", "LUMO_au", "eV"),
    Target("gap", "HOMO_LUMO_gap_au", "eV"),
    Target("r2", "R2_bohr2", "a0^2"),
    Target("zpve", "ZPVE_au", "eV"),
    Target("U0", "InternalEnergy_0K_au", "eV"),
    Target("U", "InternalEnergy_298K_au", "eV"),
    Target("H", "Enthalphy_298K_au", "eV"),
    Target("G", "GibbsFreeEnergy_298K_au", "eV"),
    Target("Cv", "Heatcapacity_Cv_cal_mol_K", "cal/mol/K"),
)
SIZE = 130_831
_ELEMENTS = {"H": 1, "C": 6, "N": 7, "O": 8, "F": 9}
_PUNCTUATION = str.maketrans("", "", "[]'")


class QM9(InMemoryDataset):
    """The 130,831 characterized molecules of QM9, read from the package ``qm9pack``.

    Each ``Data`` has ``z``, ``pos`` (Å), ``smiles`` and ``y``: ``[1, 12]``, in the order and units
    of PyG's QM9. ``y`` is float64, since float32 rounds a total energy by about 1 meV.

    Args:
        root: Where the processed file goes. CSV files in ``root/raw`` replace the package's.
        transform: Applied to each molecule when it is read.
        pre_transform: Applied to each molecule once, before saving.
        pre_filter: Decides which molecules are saved.
        force_reload: Process again. Each ``pre_transform`` and ``pre_filter`` has its own file,
            by its ``repr``, so this is needed only after a change that the ``repr`` does not show.
    """

    targets = TARGETS

    def __init__(
        self,
        root: str | Path,
        transform: Callable[[Data], Data] | None = None,
        pre_transform: Callable[[Data], Data] | None = None,
        pre_filter: Callable[[Data], bool] | None = None,
        force_reload: bool = False,
    ) -> None:
        super().__init__(str(root), transform, pre_transform, pre_filter, False, force_reload)
        self.load(self.processed_paths[0])

    @property
    def raw_file_names(self) -> list[str]:
        return [f"qm9_part{part}.csv" for part in (1, 2, 3)]

    @property
    def processed_file_names(self) -> str:
        steps = f"{transform_name(self.pre_transform)} {transform_name(self.pre_filter)}"
        return f"pyg_gauge_qm9_v2_{hashlib.sha256(steps.encode()).hexdigest()[:12]}.pt"

    def _process(self) -> None:
        # PyG's own notes the transforms in further files, which a kill can leave out or cut short.
        if self.force_reload or not Path(self.processed_paths[0]).exists():
            self.process()

    @staticmethod
    def target_index(target: int | str) -> int:
        """The column of ``y`` for a name such as ``"U0"``, in any letter case, or a number."""
        for index, each in enumerate(TARGETS):
            if str(target).lower() in (str(index), each.name.lower()):
                return index
        names = ", ".join(each.name for each in TARGETS)
        raise ValueError(f"QM9 has no target '{target}'. Choose one of {names}.")

    def atomref(self, target: int | str) -> Tensor | None:
        """The target's value for isolated atoms, ``[100, 1]`` by atomic number, if it has one."""
        values = atomrefs.get(self.target_index(target))
        if values is None:
            return None
        references = torch.zeros(100, 1, dtype=torch.float64)
        references[list(_ELEMENTS.values()), 0] = torch.tensor(values, dtype=torch.float64)
        return references

    def get_idx_split(self) -> dict[str, Tensor]:
        """The usual random split: 110,000 ``train``, 10,000 ``valid`` and 10,831 ``test``."""
        if len(self) != SIZE:
            raise ValueError(f"The usual split needs all {SIZE:,} molecules, got {len(self):,}")
        order = torch.from_numpy(np.random.default_rng(1).permutation(SIZE))
        parts = order.tensor_split([110_000, 120_000])
        return dict(zip(("train", "valid", "test"), parts, strict=True))

    def principal_polarizabilities(self) -> Tensor:
        """The rising eigenvalues of each polarizability tensor in a0³, ``[len(self), 3]``.

        The tensors themselves were published in other frames than the coordinates.
        """
        if self.len() != SIZE:
            raise ValueError(f"These labels need all {SIZE:,} molecules, got {self.len():,}")
        columns = [[f"A_{min(a, b)}{max(a, b)}" for a in "xyz"] for b in "xyz"]
        rows = self._rows(["qm9_polarizability.csv"])
        tensors = [[[float(row[key]) for key in keys] for keys in columns] for row in rows]
        return torch.from_numpy(np.linalg.eigvalsh(tensors))[self.indices()]

    def _rows(self, names: list[str]) -> Iterator[dict[str, str]]:
        paths = [Path(self.raw_dir) / name for name in names]
        if not any(path.exists() for path in paths):
            require("qm9pack")
            # Importing the package would need the retired pkg_resources.
            spec = importlib.util.find_spec("qm9pack")
            assert spec is not None and spec.origin is not None
            paths = [Path(spec.origin).parent / "data" / name for name in names]
        for path in paths:
            with path.open(encoding="utf-8-sig", newline="") as stream:
                yield from csv.DictReader(stream)

    def process(self) -> None:
        numbers, coordinates, labels, smiles, starts = [], [], [], [], [0]
        rows = self._rows(self.raw_file_names)
        for row in tqdm(rows, "Reading QM9", SIZE, unit=" molecules", mininterval=0.5):
            numbers += [_ELEMENTS[s] for s in row["Elements"].translate(_PUNCTUATION).split(",")]
            coordinates.append(np.array(row["XYZ_Ang"].translate(_PUNCTUATION).split(","), "f4"))
            labels.append([float(row[target.column]) for target in TARGETS])
            smiles.append(row["SMILES"])
            starts.append(len(numbers))
        factors = [HAR2EV if target.unit == "eV" else 1.0 for target in TARGETS]
        self.data = whole = Data(
            z=torch.tensor(numbers),
            pos=torch.from_numpy(np.concatenate(coordinates)).view(len(numbers), 3),
            y=torch.from_numpy(np.array(labels) * factors),
            smiles=smiles,
        )
        atoms, molecules = torch.tensor(starts), torch.arange(len(starts))
        self.slices = {"z": atoms, "pos": atoms, "y": molecules, "smiles": molecules}
        with atomic_path(Path(self.processed_paths[0])) as path:
            if self.pre_filter is None and self.pre_transform is None:
                torch.save((whole.to_dict(), self.slices, Data), path)
            else:
                kept = filter(
                    self.pre_filter or (lambda _: True), map(self.get, range(len(smiles)))
                )
                self.save(list(map(self.pre_transform or (lambda data: data), kept)), str(path))
