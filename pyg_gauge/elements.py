"""The chemical elements, and the names that files give them. This needs no RDKit or ASE."""

import re

import numpy as np

_SYMBOLS = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br
    Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho
    Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es
    Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
""".split()  # noqa: SIM905

# In Å, from hydrogen to curium: Cordero et al., Dalton Transactions 2008, 2832, as ASE has them
_RADII = """
    0.31 0.28 1.28 0.96 0.84 0.76 0.71 0.66 0.57 0.58 1.66 1.41 1.21 1.11 1.07 1.05 1.02 1.06 2.03
    1.76 1.70 1.60 1.53 1.39 1.39 1.32 1.26 1.24 1.32 1.22 1.22 1.20 1.19 1.20 1.20 1.16 2.20 1.95
    1.90 1.75 1.64 1.54 1.47 1.46 1.42 1.39 1.45 1.44 1.42 1.39 1.39 1.38 1.39 1.40 2.44 2.15 2.07
    2.04 2.03 2.01 1.99 1.98 1.98 1.96 1.94 1.92 1.92 1.89 1.90 1.87 1.87 1.75 1.70 1.62 1.51 1.44
    1.41 1.36 1.36 1.32 1.45 1.46 1.48 1.40 1.50 1.50 2.60 2.21 2.15 2.06 2.00 1.96 1.90 1.87 1.80
    1.69
""".split()  # noqa: SIM905

MAX_ATOMIC_NUMBER = len(_SYMBOLS)
# By atomic number. Heavier elements, whose radii are unknown, get 2 Å.
COVALENT_RADII = np.array([0, *map(float, _RADII), *[2] * (MAX_ATOMIC_NUMBER - len(_RADII))])
_NUMBERS = {each.upper(): z for z, each in enumerate(_SYMBOLS, 1)} | {"D": 1}


def symbol(z: int) -> str:
    return _SYMBOLS[z - 1] if 1 <= z <= MAX_ATOMIC_NUMBER else f"Z={z}"


def atomic_number(name: str) -> int | None:
    """That of a symbol in any letter case, or of the number as text."""
    return int(name) if name.isdecimal() else _NUMBERS.get(name.upper())


def guess_element(name: str, residue: str = "", organic: bool = False) -> int:
    """The atomic number behind a name or type such as ``HW1``. ``CA`` is carbon if ``organic``."""
    word, residue = (re.findall("[A-Za-z]+|$", each)[0] for each in (name, residue))
    first, both = word[:1].upper(), atomic_number(word[:2])
    if word in _SYMBOLS or word == residue:  # an ion is a residue of its own name
        z = atomic_number(word)
    elif first not in ("H", "C", "N", "O", "P", "S") or word[:2].upper() in ("CL", "SI", "SE"):
        z = both
    elif both and len(word) == 2 and not organic:
        raise ValueError(f"'{name}' could be {first} or {symbol(both)}. Give the elements.")
    else:
        z = atomic_number(first)
    if z is None:
        raise ValueError(f"Unknown element '{name}'")
    return z
