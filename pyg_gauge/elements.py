"""The chemical elements, and the names that files give them. This needs no RDKit or ASE."""

import re

_SYMBOLS = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br
    Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho
    Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es
    Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
""".split()  # noqa: SIM905

MAX_ATOMIC_NUMBER = len(_SYMBOLS)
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
