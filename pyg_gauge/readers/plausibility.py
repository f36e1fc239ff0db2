"""Whether structures are what their files meant: in Å, and with their hydrogens."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..elements import COVALENT_RADII, MAX_ATOMIC_NUMBER, symbol
from ..geometry import edge_vectors, find_neighbors
from .structures import Entries, Structure

# What a strict reader refuses, as a lenient one notes it.
DOUBTS = {
    "close": "has atoms closer than 0.6 Å",
    "unbonded": "has no bonds",
    "unsaturated": "seems to lack hydrogens",
}
_TOO_CLOSE, _LONGEST_BOND = 0.6, 2.4
_LEAST_VALENCE = np.zeros(MAX_ATOMIC_NUMBER + 1)
_LEAST_VALENCE[[6, 7, 8]] = 3.3, 2.0, 1.0  # just under those in graphite, NO and ozone
_CHARGED = "has a charge of "


def check_entries(
    entries: Entries, source: str, strict: bool
) -> Iterator[tuple[str, Structure | str]]:
    """Each entry's name, and its structure or the reason why there is none."""
    found: Structure | str | None = None
    for name, parse in entries:
        try:
            _check(found := parse(), strict)
        except Exception as error:  # the libraries raise many kinds
            found = str(error) if isinstance(error, ValueError) else repr(error)
        yield name, found
    if found is None:
        raise ValueError(f"{source} holds no molecules")


def _check(structure: Structure, strict: bool) -> None:
    """Add notes, or raise the refusal."""
    z, charge = structure.arrays["z"], structure.charge
    if len(unknown := z[(z < 1) | (z > MAX_ATOMIC_NUMBER)]):
        raise ValueError(f"Unknown element {symbol(unknown[0])}")
    for key in structure.labels.keys() - structure.per_atom:
        if key.lower() in ("charge", "total_charge"):
            with suppress(TypeError, ValueError):
                charge = charge or float(structure.labels[key])
    if abs(charge) >= 1:
        structure.notes.insert(0, f"{_CHARGED}{charge:+g}, which the model does not see")
    kind, refusal = _doubt(structure)
    if kind and strict:
        raise ValueError(refusal)
    if kind or (z.sum() % 2 and abs(charge) < 1 and "cell" not in structure.arrays):
        structure.notes.append(DOUBTS.get(kind, "has an odd number of electrons if it is neutral"))


def _doubt(structure: Structure) -> tuple[str, str]:
    """A key of ``DOUBTS`` and the words of its refusal, which are empty if all is well."""
    z, data = structure.arrays["z"], structure.to_data()
    pos, cell = data.pos, data.get("cell")
    edges, shift = find_neighbors(pos, _LONGEST_BOND, None, cell, data.get("pbc"))
    ends, lengths = edges.numpy(), edge_vectors(pos, edges, shift, cell).norm(dim=1).numpy()
    if (shortest := lengths.min(initial=np.inf)) < _TOO_CLOSE:
        a, b = sorted(ends[:, lengths.argmin()])
        question = "Are the units Å?" if cell is None else "Are the cell and the units right?"
        return "close", f"Atoms {a} and {b} are {shortest:.2f} Å apart. {question}"
    # Pauling's bond order, from how much shorter a bond is than a single one.
    (sender, receiver), single = z[ends], COVALENT_RADII[z[ends]].sum(axis=0)
    orders = np.exp((single - lengths) / 0.3) * (lengths < single + 0.45)
    if len(z) > 1 and cell is None and not orders.any():
        return "unbonded", "No two atoms are close enough to be bonded. Are the units Å?"
    lacking = (np.bincount(ends[1], orders, len(z)) < _LEAST_VALENCE[z]) & ((z == 6) | (1 not in z))
    has_carbon_hydrogens = orders[(sender == 1) & (receiver == 6)].any()
    # CO and CS, whose bonds are too short for those of formaldehyde and its like.
    is_monoxide = sorted(z) in ([6, 8], [6, 16]) and orders.max(initial=0) > 2.25
    is_exempt = len(z) == 1 or has_carbon_hydrogens or is_monoxide
    if structure.may_lack_hydrogens and lacking.any() and not is_exempt:
        return "unsaturated", (
            "Hydrogens are missing, and this format has no bond orders to add them from. "
            "Add them, or give an SDF file or SMILES."
        )
    return "", ""


def charge_in_note(note: str) -> int:
    return round(float(note.removeprefix(_CHARGED).split(",")[0])) if _CHARGED in note else 0
