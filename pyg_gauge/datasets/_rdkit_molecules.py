"""From what RDKit parsed to a complete 3D structure, or to the reason why there is none."""

from typing import Any

import numpy as np

from ..readers.conformers import GENERATED, build_conformers
from ._structures import Structure


def from_smiles(smiles: str) -> Structure:
    from rdkit import Chem

    molecule = _parse(Chem.MolFromSmiles, smiles, "SMILES, and no file of a known kind")
    return _complete(molecule)


def from_sdf_record(record: str) -> Structure:
    from rdkit import Chem

    def parser(text: str, sanitize: bool) -> Any:
        supplier = Chem.SDMolSupplier()
        supplier.SetData(text.rstrip() + "\n\n$$$$\n", sanitize=sanitize, removeHs=False)
        return next(iter(supplier), None)

    molecule = _parse(parser, record, "MOL record")
    labels = {key: molecule.GetProp(key) for key in molecule.GetPropNames()}
    return _complete(molecule)._replace(labels=labels)


def from_mol2_block(block: str) -> Structure:
    from rdkit import Chem

    return _complete(_parse(Chem.MolFromMol2Block, block, "MOL2 record", removeHs=False))


def from_pdb_block(block: str) -> Structure:
    from rdkit import Chem

    # A PDB file has no bond orders, so hydrogens cannot be added soundly.
    options = {"removeHs": False, "proximityBonding": False, "sanitize": False}
    return _as_structure(_parse(Chem.MolFromPDBBlock, block, "PDB record", **options))


def _parse(parser: Any, text: str, kind: str, sanitize: bool = True, **options: Any) -> Any:
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = parser(text, sanitize=sanitize, **options)
        if molecule is None and (raw := parser(text, sanitize=False, **options)) is not None:
            Chem.SanitizeMol(raw)  # raises a ValueError that names the atom
    if molecule is None or molecule.GetNumAtoms() == 0:
        raise ValueError(f"Not a valid {kind}")
    return molecule


def _as_structure(molecule: Any) -> Structure:
    # Several times as fast as GetAtoms.
    z = [molecule.GetAtomWithIdx(n).GetAtomicNum() for n in range(molecule.GetNumAtoms())]
    return Structure.of(z, molecule.GetConformer().GetPositions())


def _complete(molecule: Any) -> Structure:
    from rdkit import Chem

    notes = []
    if charge := Chem.GetFormalCharge(molecule):
        notes.append(f"has a charge of {charge:+d}, which the model does not see")
    spatial = molecule.GetNumConformers() and molecule.GetConformer().Is3D()
    spatial = spatial or (molecule.GetNumConformers() and _is_truly_planar(molecule))
    complete = Chem.AddHs(molecule, addCoords=bool(spatial))
    if spatial and complete.GetNumAtoms() > molecule.GetNumAtoms():
        notes.append("hydrogens added by RDKit")
    elif not spatial:
        z = [atom.GetAtomicNum() for atom in complete.GetAtoms()]
        return Structure.of(z, build_conformers(complete)[0])._replace(notes=[*notes, GENERATED])
    return _as_structure(complete)._replace(notes=notes)


def _is_truly_planar(molecule: Any) -> bool:
    """Tell a flat molecule from a drawing, which gives all bonds about one length."""
    from rdkit import Chem

    atoms, pos = list(molecule.GetAtoms()), molecule.GetConformer().GetPositions()
    if any(atom.GetTotalNumHs() or atom.GetDegree() > 3 for atom in atoms):
        return False
    radii = [Chem.GetPeriodicTable().GetRcovalent(atom.GetAtomicNum()) for atom in atoms]
    ends = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    lengths = np.array([np.linalg.norm(pos[a] - pos[b]) for a, b in ends])
    ratios = lengths / [radii[a] + radii[b] for a, b in ends]
    return bool(len(ends) and np.ptp(lengths) > 0.1 and 0.75 < ratios.min() < ratios.max() < 1.1)
