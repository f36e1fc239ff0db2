"""No atom or cell is lost, invented or moved without a word."""

import gzip

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.symbols import Symbols
from rdkit import Chem
from rdkit.Chem import AllChem

from pyg_gauge.datasets import read_molecules
from pyg_gauge.readers.conformers import GENERATED
from pyg_gauge.readers.structures import GUESSED

WATER = molecule("H2O")


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return list(read_molecules(tmp_path / name))

    return read


def formula(record):
    assert record.error is None
    return Symbols(record.data.z.numpy()).get_chemical_formula()


def pdb_line(name, place, element="", location=" ", occupancy=1, residue="HOH"):
    columns = "".join(f"{each:8.3f}" for each in place)
    start = f"HETATM    1 {name:<4}{location}{residue:>3} A   1    "
    return f"{start}{columns}{occupancy:6.2f}  0.00          {element:>2}\n"


def pdb_water(shift=0, **options):
    return "".join(pdb_line(a.symbol, a.position + shift, a.symbol, **options) for a in WATER)


def cryst1(length, group="P 1"):
    return f"CRYST1{f'{length:9.3f}' * 3}{'  90.00' * 3} {group:<11}   1\n"


@pytest.mark.parametrize("frame", ["{}END\n", "MODEL 1\n{}ENDMDL\n", "{}TER\nENDMDL\n\nEND\n"])
def test_frames_of_a_pdb_file_share_its_cell(read, frame):
    records = read("a.pdb", cryst1(9) + frame.format(pdb_water()) + frame.format(pdb_water(1)))
    assert [(formula(r), r.notes) for r in records] == [("H2O", ())] * 2
    assert records[1].data.pos.numpy() == pytest.approx(WATER.positions + 1, abs=1e-3)
    assert records[1].data.cell[0].numpy() == pytest.approx(9 * np.eye(3))


@pytest.mark.parametrize(
    ("line", "periodic", "note"),
    [
        (cryst1(1), False, ""),
        (cryst1(20, "P 21 21 21"), False, "space group P 21 21 21"),
        (cryst1(3), True, "smaller than it"),
    ],
)
def test_cells_of_pdb_files(read, line, periodic, note):
    (record,) = read("a.pdb", line + pdb_water() + pdb_water(4.5))
    assert (formula(record), "cell" in record.data) == ("H4O2", periodic)
    assert note in "".join(record.notes) and len(record.notes) == bool(note)


def test_alternate_locations(read):
    (lone,) = read("a.pdb", pdb_water() + pdb_water(2, location="B"))
    assert (formula(lone), lone.notes) == ("H4O2", ())
    halves = (pdb_water(n, location=letter, occupancy=0.5) for n, letter in enumerate("AB"))
    (pair,) = read("a.pdb", "".join(halves))
    assert formula(pair) == "H2O" and "left out" in pair.notes[0]
    assert "occupancy of 0.5" in read("a.pdb", pdb_water(occupancy=0.5))[0].error


def test_a_cut_pdb_file(read):
    text = f"MODEL 1\n{pdb_water()}ENDMDL\nMODEL 2\n{pdb_water()}"
    assert "cut short" in read("a.pdb", text[:-30])[1].error
    assert "cut short" in "".join(read("a.pdb", text[:-79])[1].notes)


@pytest.mark.parametrize(
    ("name", "residue", "expected"),
    [
        *[("OW", "HOH", "O"), (" CA", "ALA", "C"), ("CA", "CA", "Ca"), (" NA", "NA+", "Na")],
        *[("HG11", "VAL", "H"), ("1HE", "MET", "H"), (" CL1", "UNL", "Cl"), ("FE", "HEM", "Fe")],
    ],
)
def test_elements_from_names(read, name, residue, expected):
    (record,) = read("a.pdb", pdb_line(name, [0, 0, 0], residue=residue))
    assert formula(record) == expected and GUESSED in record.notes


@pytest.mark.parametrize(
    ("name", "message"), [("CA", "C or Ca"), ("MW", "Unknown"), ("SOD", "Unk")]
)
def test_names_that_tell_no_element(read, name, message):
    residue = "SOD" if name == "SOD" else "UNL"
    assert message in read("a.pdb", pdb_line(name, [0, 0, 0], residue=residue))[0].error


def cif(*sites, columns="label type_symbol fract_x fract_y fract_z occupancy"):
    cell = [f"_cell_length_{axis} 5.6" for axis in "abc"]
    cell += [f"_cell_angle_{angle} 90" for angle in ("alpha", "beta", "gamma")]
    loop = ["loop_", *(f"_atom_site_{column}" for column in columns.split())]
    return "\n".join(["data_a", *cell, "_space_group_IT_number 225", *loop, *sites, ""])


@pytest.mark.filterwarnings("ignore:scaled_positions")
def test_sites_of_a_cif_file(read):
    salt = cif("NA1 NA+ 0 0 0 1.0", "CL1 CL 0.5 0.5 0.5 .")
    mixed, vacant = cif("K1 K 0 0 0 0.7", "Na1 Na 0 0 0 0.3"), cif("K1 K 0 0 0 0.9")
    first, *others = read("a.cif", salt + mixed + vacant + cif("K1 K 0 0 0 1", "Na1 Na 0 0 0 1"))
    assert (formula(first), first.notes) == ("Cl4Na4", ())
    assert ["occupancy" in record.error for record in others] == [True] * 3
    (named,) = read("a.cif", cif("CL1A 0 0 0", columns="label fract_x fract_y fract_z"))
    assert (formula(named), named.notes) == ("Cl4", (GUESSED,))


def test_the_types_of_a_lammps_dump_are_no_elements(read):
    bounds = "ITEM: BOX BOUNDS pp pp pp\n" + "0 3\n" * 3
    text = f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n1\n{bounds}ITEM: ATOMS id type x y z\n"
    assert "atom types" in read("a.lammpstrj", text + "1 2 0 0 0\n")[0].notes[0]


@pytest.mark.parametrize(
    ("comment", "end", "pbc"),
    [
        ("", "VEC1 3 0 0\nVEC2 0 4 0\nVEC3 0 0 5\n", [True] * 3),
        ("a slab", "VEC1 3 0 0\nVEC2 0 4 0\n", [True, True, False]),
        ('cell="3 0 0 0 4 0 0 0 5" pbc="T T T"', "", [True] * 3),
        ("lattice=[[3, 0, 0], [0, 4, 0], [0, 0, 5]] pbc=[T, T, F]", "", [True, True, False]),
    ],
)
def test_cells_of_xyz_files(read, comment, end, pbc):
    first, second = read("a.xyz", f"1\n{comment}\nCu 0 0 0\n{end}" * 2)
    assert (formula(first), second.data.pbc[0].tolist()) == ("Cu", pbc)
    assert second.data.cell[0, :2].tolist() == [[3, 0, 0], [0, 4, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('1\npbc="T T T"\nCu 0 0 0\n', "cell"),
        ('1\nLattice="3 3 3"\nCu 0 0 0\n', "nine numbers"),
        ('1\npbc="T T T" PBC="F F F"\nCu 0 0 0\n', "repeated"),
        ("1\n\nH 0 0 0\nH 0 0 0.74\n", "announces 1 atoms"),
        ("2\n\nH 0 0 0\nH 0 0\n", "too few columns"),
        ("2\n\nH 0 0 0\nX 0 0 1\n", "Unknown element 'X'"),
        ("2\n\nHA 0 0 0\nCA 0 0 1\n", "C or Ca"),
    ],
)
def test_xyz_frames_that_are_refused(read, text, message):
    assert message in read("a.xyz", text)[0].error


def test_the_layout_of_qm9(read):
    rows = "H\t0\t0\t1.5*^-2\t0.\nH\t0\t0\t0.76\t0.\n"
    text = f"2\ngdb 1\t60.8\n{rows}4401.2\t1.5\t2.5\t3.5\n[H][H]\t[H][H]\nInChI=1S/H2/h1H\n"
    assert [r.data.pos[:, 2].tolist() for r in read("a.xyz", text * 2)] == [[0.015, 0.76]] * 2


def test_names_in_an_xyz_file(read):
    (record,) = read("a.xyz", "3\n\nOW 0 0 0\nHW1 0.96 0 0\nH2 -0.24 0.93 0\n")
    assert (formula(record), record.notes) == ("H2O", (GUESSED,))


@pytest.mark.parametrize(
    "name", ["O3", "CO2", "N2", "C60", "CO", "NO", "NO2", "N2O", "CS", "F2O", "C", "O"]
)
def test_molecules_that_have_no_hydrogens(tmp_path, name):
    ase.io.write(tmp_path / "a.xyz", molecule(name))
    assert next(read_molecules(tmp_path / "a.xyz")).error is None


@pytest.mark.parametrize("name", ["H2O2", "N2H4", "H2CO", "C2H2", "CH3OH", "C5H5N"])
def test_molecules_that_have_lost_theirs(tmp_path, name):
    atoms = molecule(name)
    ase.io.write(tmp_path / "a.xyz", atoms[atoms.numbers > 1])
    assert "Hydrogens are missing" in next(read_molecules(tmp_path / "a.xyz")).error


@pytest.mark.parametrize("smiles", ["O=C=O", "N#N", "[C]", "[C]=C=[C]", "[O-][O+]=O"])
def test_known_bonds_leave_no_doubt(smiles):
    assert next(read_molecules(smiles)).error is None


def mol2(smiles, types, keep="all", flat=False):
    """With SYBYL's aromatic bonds, and all hydrogens, the polar ones or none."""
    built = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.Compute2DCoords(built) if flat else AllChem.EmbedMolecule(built, randomSeed=1)
    editable, types = Chem.RWMol(built), types.split() + ["H"] * built.GetNumAtoms()
    lost = {"all": "[#0]", "polar": "[#1][#6]", "none": "[#1]"}[keep]
    for atom, *_ in sorted(built.GetSubstructMatches(Chem.MolFromSmarts(lost)), reverse=True):
        editable.RemoveAtom(atom)
    places, bonds = editable.GetConformer().GetPositions(), list(editable.GetBonds())
    lines = ["@<TRIPOS>MOLECULE", "m", f"{len(places)} {len(bonds)}", "SMALL", "NO_CHARGES", ""]
    lines += ["@<TRIPOS>ATOM"]
    lines += [f"{n + 1} A {x:f} {y:f} {z:f} {types[n]}" for n, (x, y, z) in enumerate(places)]
    lines += ["@<TRIPOS>BOND"]
    for n, bond in enumerate(bonds, 1):
        order = "ar" if bond.GetIsAromatic() else int(bond.GetBondTypeAsDouble())
        lines += [f"{n} {bond.GetBeginAtomIdx() + 1} {bond.GetEndAtomIdx() + 1} {order}"]
    return "\n".join(lines)


@pytest.mark.parametrize("keep", ["all", "polar", "none"])
@pytest.mark.parametrize(
    ("smiles", "types", "expected"),
    [
        ("CCO", "C.3 C.3 O.3", "C2H6O"),
        ("CC(=O)NCCl", "c3 c o n c3 cl", "C3H6ClNO"),
        ("Cc1ccccc1S", "CT CA CA CA CA CA CA SH", "C7H8S"),
        ("Cn1cccn1", "C.3 N.ar C.ar C.ar C.ar N.ar", "C4H6N2"),
        ("C[N+](=O)[O-]", "C.3 N.pl3 O.2 O.2", "CH3NO2"),
        ("Cc1ccc[nH]1", "C.3 C.ar C.ar C.ar C.ar N.pl3", "C5H7N"),
        ("CC[NH3+]", "C.3 C.3 N.4", "C2H8N"),
    ],
)
def test_mol2(read, smiles, types, expected, keep):
    (record,) = read("a.mol2", mol2(smiles, types, keep))
    assert formula(record) == expected
    assert (GUESSED in record.notes) == ("." not in types)
    assert ("hydrogens added by RDKit" in record.notes) == (keep != "all")
    assert ("charge" in "".join(record.notes)) == ("N.4" in types)


@pytest.mark.parametrize("keep", ["all", "none"])
def test_a_drawing_in_mol2_is_built(read, keep):
    (record,) = read("a.mol2", mol2("C1CCCCC1", "C.3 " * 6, keep, flat=True))
    assert (formula(record), record.notes) == ("C6H12", (GENERATED,))


def test_a_flat_molecule_is_not_moved(read):
    built = Chem.AddHs(Chem.MolFromSmiles("O"))
    built.AddConformer(Chem.Conformer(3))
    built.GetConformer().SetPositions(flat := WATER.positions[:, [1, 2, 0]].copy())
    (record,) = read("a.sdf", Chem.MolToMolBlock(built))
    assert record.notes == () and record.data.pos.numpy() == pytest.approx(flat, abs=1e-4)


def test_records_that_would_lose_atoms(read):
    block = Chem.MolToMolBlock(Chem.MolFromSmiles("CO"))
    assert "several molecules" in read("a.sdf", block * 2)[0].error
    assert read("a.mol2", mol2("CCO", "C.3 C.3 O.3")[:-20])[0].error
    assert "Unknown element 'Du'" in read("a.mol2", mol2("CCO", "C.3 C.3 Du"))[0].error
    errors = [r.error for r in read("a.csv", "smiles\nCCC CO\nCCé\nCC*\nCCO |$;;$|\n")]
    assert ["' '" in errors[0], "'é'" in errors[1], "dummy" in errors[2]] == [True] * 3
    assert errors[3] is None


def test_a_charge_is_noted(read):
    (header,) = read("a.xyz", "1\ncharge=-1\nCl 0 0 0\n")
    (column,) = read("a.pdb", pdb_line("CL", [0, 0, 0], "CL").rstrip() + "1-")
    for record in (header, column, next(read_molecules("[Cl-]"))):
        assert record.notes[0] == "has a charge of -1, which the model does not see"


@pytest.mark.parametrize("name", ["a.xyz", "a.cif", "POSCAR"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_compressed_text_in_any_encoding(tmp_path, name, encoding):
    ase.io.write(tmp_path / name, bulk("Si"))
    content = gzip.compress((tmp_path / name).read_text().encode(encoding))
    (tmp_path / f"{name}.gz").write_bytes(content)
    assert list(map(formula, read_molecules(tmp_path / f"{name}.gz"))) == ["Si2"]
