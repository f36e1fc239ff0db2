"""How the cost of reading grows: each format at one size, and at ten times that.

python benchmarks/reading.py [FORMAT ...]
"""

import gzip
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import trimesh
import xarray
from ase.build import bulk
from measure import describe_machine, peak_megabytes, print_row
from rdkit import Chem
from rdkit.Chem import AllChem

from pyg_gauge import datasets, geometry

WATER = Chem.AddHs(Chem.MolFromSmiles("O"))
AllChem.EmbedMolecule(WATER, randomSeed=1)
ATOMS = "1 O 0 0 0 O.3\n2 H 0.96 0 0 H\n3 H -0.24 0.9 0.2 H\n"
RECORDS = {
    "xyz": Chem.MolToXYZBlock(WATER).replace("\n\n", "\nkind=k{}\n"),
    "sdf": Chem.MolToMolBlock(WATER) + "> <kind>\nk{}\n\n$$$$\n",
    "pdb": Chem.MolToPDBBlock(WATER),
    "mol2": f"@<TRIPOS>MOLECULE\nm\n3 2\nSMALL\nNO_CHARGES\n\n@<TRIPOS>ATOM\n{ATOMS}"
    "@<TRIPOS>BOND\n1 1 2 1\n2 1 3 1\n",
    "smi": "O water\n",
}


def read_all(path):
    records = list(datasets.read_molecules(path))
    assert all(record.error is None for record in records)
    return records


def classify(path):
    """Each record is a class of its own, which is the worst case for looking classes up."""
    return datasets.AtomsDataset(path, classes="kind")


def text(path, count):
    kind = path.suffixes[0][1:]
    content = "".join(map(RECORDS[kind].format, range(count))).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return partial(classify if kind in ("xyz", "sdf") else read_all, path)


def table(path, count):
    rows = pd.DataFrame({"smiles": "O", "kind": [f"k{n}" for n in range(count)]})
    rows.to_excel(path, index=False) if path.suffix == ".xlsx" else rows.to_csv(path, index=False)
    return partial(classify, path)


def crystals(path, count):
    ase.io.write(path, [bulk("Si") for _ in range(count)])
    return partial(read_all, path)


def mesh(path, count):
    trimesh.creation.torus(2, 1, major_sections=count // 100, minor_sections=50).export(path)
    return partial(datasets.read_mesh, path)


def series(path, count):
    lat, lon = geometry.panorama_coordinates(48, 96)
    values = np.random.default_rng(0).normal(size=(count, 48, 96)).astype("f4")
    coordinates = {"time": np.arange(count), "lat": lat, "lon": lon}
    xarray.Dataset({"t": (("time", "lat", "lon"), values)}, coordinates).to_netcdf(path)
    return lambda: list(datasets.SphereSeries(path, 3, ["t"]))


# How to write each format, and the smaller number of records, faces or time steps.
FORMATS = {
    **dict.fromkeys(["xyz", "xyz.gz", "sdf", "sdf.gz", "pdb", "mol2"], (text, 500)),
    "smi": (text, 200),
    **dict.fromkeys(["csv", "xlsx"], (table, 200)),
    **dict.fromkeys(["cif", "traj", "db"], (crystals, 200)),
    **dict.fromkeys(["obj", "off", "ply", "stl"], (mesh, 20_000)),
    "nc": (series, 100),
}


def cost(read):
    megabytes = peak_megabytes(read)
    start = time.process_time()
    read()
    return time.process_time() - start, megabytes


def main():
    print(describe_machine())
    print_row("Format", "Records", "CPU s", "CPU s, 10 x", "Ratio", "MB", "MB, 10 x")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or FORMATS:
            write, count = FORMATS[name]
            small, large = (
                cost(write(Path(folder, f"{n}.{name}"), n)) for n in (count, 10 * count)
            )
            print_row(name, count, small[0], large[0], large[0] / small[0], small[1], large[1])


if __name__ == "__main__":
    main()
