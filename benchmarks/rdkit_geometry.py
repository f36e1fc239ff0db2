"""The shipped models' errors on QM9, for each kind of input that `pyg-gauge predict` takes."""

import argparse
import tempfile
from pathlib import Path

import torch
from measure import print_header, print_row
from rdkit import Chem, rdBase
from rdkit.Chem import rdDetermineBonds

from pyg_gauge.datasets import QM9, read_molecules
from pyg_gauge.models import load_pretrained
from pyg_gauge.models.predict import outputs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--split", choices=["valid", "test"], default="test")
parser.add_argument("--molecules", type=int, help="only the first of the split")
parser.add_argument("--root", default="datasets")
options = parser.parse_args()


def skeleton(data) -> str:
    """A MOL record of the heavy atoms at their DFT positions."""
    atoms = [
        f"{Chem.Atom(z).GetSymbol()} {x:.6f} {y:.6f} {height:.6f}"
        for z, (x, y, height) in zip(data.z.tolist(), data.pos.tolist(), strict=True)
    ]
    molecule = Chem.MolFromXYZBlock("\n".join([str(len(atoms)), "", *atoms]))
    try:
        with rdBase.BlockLogs():
            rdDetermineBonds.DetermineBonds(molecule)
            return Chem.MolToMolBlock(Chem.RemoveAllHs(molecule))
    except ValueError:
        return "no bonds were found\n"


def read(name: str, text: str) -> list:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(text)
        return [record.data for record in read_molecules(str(path))]


dataset = QM9(f"{options.root}/qm9")
molecules = list(dataset[dataset.get_idx_split()[options.split][: options.molecules]])
inputs = {
    "DFT geometry": molecules,
    "Hydrogens added": read("a.sdf", "".join(skeleton(data) + "$$$$\n" for data in molecules)),
    "SMILES": read("a.smi", "\n".join(data.smiles for data in molecules)),
}
names = [f"qm9-{target}{kind}" for target in ("U0", "mu") for kind in ("", "-rdkit")]
print_header("Input", f"Read, of {len(molecules):,}", *names)
for kind, structures in inputs.items():
    pairs = [pair for pair in zip(structures, molecules, strict=True) if pair[0] is not None]
    errors = []
    for model in map(load_pretrained, names):
        column = QM9.target_index(model.info["target"])
        unit, factor = QM9.targets[column].error_unit
        batches = ([data for data, _ in pairs[n : n + 256]] for n in range(0, len(pairs), 256))
        values = [value for batch in batches for value in outputs(model, batch)]
        labels = torch.stack([exact.y[0, column] for _, exact in pairs])
        error = (torch.tensor(values, dtype=torch.float64) - labels).abs().mean()
        errors.append(f"{factor * error:.4g} {unit}")
    print_row(kind, f"{len(pairs):,}", *errors)
