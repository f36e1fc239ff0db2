"""The formats that have bonds, which RDKit parses: SMILES, SDF and MOL2."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..elements import guess_element, symbol
from .conformers import GENERATED, HYDROGENS_ADDED, build_conformers
from .structures import GUESSED, Entries, Structure, gather

_MOL2_START = "@<TRIPOS>MOLECULE"


def smiles_entries(lines: Iterable[str]) -> Entries:
    for number, line in enumerate(filter(None, map(str.strip, lines))):
        smiles, *name = line.split(maxsplit=1)
        if not (line.startswith("#") or (number == 0 and smiles.lower() == "smiles")):
            yield name[0] if name else smiles, partial(from_smiles, smiles)


def sdf_entries(lines: Iterable[str]) -> Entries:
    # Split here: RDKit's supplier swallows the record after a truncated one.
    for block in _blocks(lines, "$$$$"):
        counts = (n for n, line in enumerate(block) if re.search(r"V[23]000\s*$", line))
        block = block[max(next(counts, 3) - 3, 0) :]  # blank lines between records
        yield block[0].strip(), partial(_from_sdf, "".join(block))


def mol2_entries(lines: Iterable[str]) -> Entries:
    lines = itertools.dropwhile(lambda line: _MOL2_START not in line, lines)
    for block in _blocks(lines, _MOL2_START):
        yield block[0].strip(), partial(_from_mol2, block)


def _blocks(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    for is_separator, block in itertools.groupby(lines, lambda line: separator in line[:20]):
        if not is_separator and any(map(str.strip, kept := list(block))):
            yield kept


def from_smiles(smiles: str) -> Structure:
    from rdkit import Chem

    # RDKit would stop there without a word. Extensions between bars are part of a SMILES.
    if odd := re.search(r"[^!-~]", re.sub(r" \|.*\|$", "", smiles.strip())):
        raise ValueError(f"Not a valid SMILES, since it has {odd[0]!r}, and no known file")
    return _complete(_parse(Chem.MolFromSmiles, smiles, "SMILES, and no file of a known kind"))


def _from_sdf(record: str) -> Structure:
    from rdkit import Chem

    def parser(text: str, sanitize: bool) -> Any:
        supplier = Chem.SDMolSupplier()
        supplier.SetData(text.rstrip() + "\n\n$$$$\n", sanitize=sanitize, removeHs=False)
        return next(iter(supplier), None)

    if record.count("\nM  END") > 1:
        raise ValueError("The record holds several molecules. End each with a line of $$$$.")
    molecule = _parse(parser, record, "MOL record")
    labels = {key: molecule.GetProp(key) for key in molecule.GetPropNames()}
    fields = gather(re.findall(r"\n>.*?<(.+)>.*\n(.*)", record))  # RDKit keeps a key's last value
    labels |= {key: value for key, value in fields.items() if isinstance(value, ValueError)}
    return replace(_complete(molecule), labels=labels)


def _from_mol2(block: list[str]) -> Structure:
    """RDKit knows only SYBYL's atom types, and takes each missing hydrogen for a charge."""
    from rdkit import Chem

    lines, section, count, notes = [_MOL2_START], "", 0, set()
    for line in map(str.strip, block):
        section, words = line if line.startswith("@") else section, line.split()
        if section == "@<TRIPOS>CRYSIN":
            notes.add("read without its cell")
        if section == "@<TRIPOS>ATOM" and len(words) > 5 and words[5] != "LP":  # a lone pair
            name, dot, kind = words[5].partition(".")
            element = symbol(guess_element(name, "".join(words[7:8]), organic=True))
            notes.update([GUESSED] * (element != name))
            line, count = " ".join([*words[:5], element + dot + kind, *words[6:]]), count + 1
        lines.append(line)

    def parser(text: str, sanitize: bool) -> Any:
        molecule = Chem.MolFromMol2Block(text, sanitize=False, removeHs=False)
        if molecule is None or molecule.GetNumAtoms() != count:
            return None
        _undo_guesses(molecule)
        Chem.SanitizeMol(molecule)
        return molecule

    molecule = _parse(parser, "\n".join([*lines, "\n"]), "MOL2 record")
    # The format does not say whether it is a drawing, but a flat skeleton is one.
    molecule.GetConformer().Set3D(not Chem.NeedsHs(molecule))
    return _complete(molecule, *sorted(notes))


def _undo_guesses(molecule: Any) -> None:
    """Open the valences of a MOL2 record that lacks hydrogens, and drop false charges."""
    from rdkit import Chem

    def matches(smarts: str) -> list[Any]:
        found = molecule.GetSubstructMatches(Chem.MolFromSmarts(smarts), maxMatches=10**9)
        return [molecule.GetAtomWithIdx(atoms[0]) for atoms in found]

    Chem.GetSymmSSSR(molecule)
    if Chem.DetectChemistryProblems(molecule):
        for atom in matches("[n+;r5]"):  # as in pyrrole, which gives a pair to its ring
            atom.SetFormalCharge(0)
    # Docking programs keep only the hydrogens that are not on carbon.
    lacking = "[*]" if not matches("[#1]") else "[#6]" if not matches("[#1][#6]") else "[#0]"
    for atom in matches(lacking):
        kind = atom.GetProp("_TriposAtomType")
        atom.SetNoImplicit(False)
        atom.SetNumExplicitHs(kind == "N.pl3" and atom.GetIsAromatic() and atom.GetDegree() == 2)
        beside_cation = any(each.GetFormalCharge() > 0 for each in atom.GetNeighbors())
        if atom.GetSymbol() in ("C", "N", "O", "S") and kind != "O.co2" and not beside_cation:
            atom.SetFormalCharge(max(atom.GetFormalCharge(), 0))


def _parse(parser: Any, text: str, kind: str) -> Any:
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = parser(text, sanitize=True)
        if molecule is None and (raw := parser(text, sanitize=False)) is not None:
            Chem.SanitizeMol(raw)  # raises a ValueError that names the atom
    if molecule is None or molecule.GetNumAtoms() == 0:
        raise ValueError(f"Not a valid {kind}")
    return molecule


def _complete(molecule: Any, *notes: str) -> Structure:
    """With all its hydrogens, and in 3D."""
    from rdkit import Chem

    is_drawing = not molecule.GetNumConformers() or _is_drawing(molecule)
    complete = Chem.AddHs(molecule, addCoords=not is_drawing)
    z = [atom.GetAtomicNum() for atom in complete.GetAtoms()]
    if 0 in z:
        raise ValueError(f"Atom {z.index(0)} is a dummy, such as * or R, and no element")
    pos = build_conformers(complete)[0] if is_drawing else complete.GetConformer().GetPositions()
    if is_drawing or len(z) > molecule.GetNumAtoms():
        notes = *notes, GENERATED if is_drawing else HYDROGENS_ADDED
    charge = Chem.GetFormalCharge(molecule)
    return Structure.of(z, pos, notes=list(notes), charge=charge, may_lack_hydrogens=False)


def _is_drawing(molecule: Any) -> bool:
    """Tell a drawing, which gives all bonds about one length, from a molecule that is flat."""
    from rdkit import Chem

    pos, atoms = molecule.GetConformer().GetPositions(), molecule.GetAtoms()
    if np.ptp(pos[:, 2]) > 1e-3:
        return False
    radii = [Chem.GetPeriodicTable().GetRcovalent(atom.GetAtomicNum()) for atom in atoms]
    ends = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    lengths = np.array([np.linalg.norm(pos[a] - pos[b]) for a, b in ends])
    fits = all(0.7 < ratio < 1.25 for ratio in lengths / [radii[a] + radii[b] for a, b in ends])
    # A tetrahedral or pyramidal atom is not flat.
    if not fits or molecule.HasSubstructMatch(Chem.MolFromSmarts("[#6,#7,#14,#15,#16;^3;D3,D4]")):
        return True
    varies = len(ends) and np.ptp(lengths) > 0.1 and not Chem.NeedsHs(molecule)
    return not (molecule.GetConformer().Is3D() or varies)
