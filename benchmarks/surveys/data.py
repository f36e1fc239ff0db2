"""Geometry, transforms, file readers and data sets."""

import importlib.util
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
import torch
import torch_geometric.transforms as T
import trimesh
import xarray
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from rdkit import Chem
from rdkit.Chem import AllChem
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import grid

from pyg_gauge import datasets, geometry
from pyg_gauge.geometry.latlon import degrees_of
from pyg_gauge.transforms import MeshGauge, RadiusGraph


def transforms(setting):
    if importlib.util.find_spec("torch_cluster"):
        import torch_cluster

        batch = setting.molecules()

        def peer():
            edges = torch_cluster.radius_graph(batch.pos, 5.0, batch.batch)
            return T.Cartesian(False)(Data(pos=batch.pos, edge_index=edges))

        ours = partial(RadiusGraph(5.0), batch)
        yield "`RadiusGraph`, molecules", "torch-cluster and `Cartesian`", lambda: (peer, ours)
    if importlib.util.find_spec("vesin"):
        import vesin

        atoms, search = setting.crystal(), vesin.NeighborList(cutoff=5.0, full_list=True)
        crystal = datasets.from_ase(atoms).apply(lambda x: x.to(setting.dtype), "pos", "cell")
        peer = partial(search.compute, atoms.positions, atoms.cell.array, True, "ijSD")
        yield (
            "`RadiusGraph`, a crystal",
            "vesin",
            lambda: (peer, partial(RadiusGraph(5.0), crystal)),
        )
    mesh, level, shape = setting.mesh(), setting.level, (setting.side, setting.side)
    normals = T.Compose([T.GenerateMeshNormals(), T.FaceToEdge(), T.Spherical()])
    gauge, sphere = partial(MeshGauge(), mesh), partial(geometry.icosphere, level)
    yield row("`MeshGauge`", "PyG's normals and edges: no transport", partial(normals, mesh), gauge)
    bare = partial(trimesh.creation.icosphere, level)
    yield row("`icosphere`", "trimesh: no edges or frames", bare, sphere)
    yield row("`grid`", "PyG's: no transport", partial(grid, *shape), partial(geometry.grid, shape))
    if importlib.util.find_spec("potpourri3d"):
        import potpourri3d

        def transport():
            solver = potpourri3d.MeshVectorHeatSolver(mesh.pos.numpy(), mesh.face.T.numpy())
            return solver.get_tangent_frames(), solver.get_connection_laplacian()

        yield row("`MeshGauge`", "potpourri3d's frames and transport", transport, gauge)


def row(name, peer, *steps):
    return name, peer, lambda: steps


def files(setting):
    with tempfile.TemporaryDirectory() as folder:
        for cases in (structures, drawings, meshes, series):
            yield from cases(setting, Path(folder))
    yield from benchmarks(setting)


def epochs(dataset):
    """A first epoch, beside PyG's own class on the same samples."""
    stored = InMemoryDataset()
    stored.data, stored.slices = stored.collate(list(dataset))

    def epoch(samples):
        samples._data_list = None  # where InMemoryDataset keeps what it has cut out
        return list(DataLoader(samples, 32))

    return partial(epoch, stored), partial(epoch, dataset)


def structures(setting, folder):
    for name, atoms in (("molecules", molecule("CH3CH2OH")), ("crystals", bulk("Si").repeat(3))):
        atoms.calc = SinglePointCalculator(atoms, energy=1.0, forces=atoms.positions)
        ase.io.write(path := folder / f"{name}.xyz", [atoms] * (2, 300, 3000)[setting.size])
        reads = partial(ase.io.read, path, ":"), partial(datasets.AtomsDataset, path)
        yield f"`AtomsDataset`, XYZ of {name}", "ASE", partial(list, reads)
    yield (
        "`AtomsDataset`, an epoch",
        "`InMemoryDataset`",
        lambda: epochs(datasets.AtomsDataset(path)),
    )


def drawings(setting, folder):
    smiles = ["CC(=O)Oc1ccccc1C(=O)O"] * (1, 3, 30)[setting.size]
    (folder / "a.smi").write_text("\n".join(smiles))

    def embed(text):
        built = Chem.AddHs(Chem.MolFromSmiles(text))
        AllChem.EmbedMultipleConfs(built, 4, randomSeed=1)
        AllChem.MMFFOptimizeMoleculeConfs(built, maxIters=1000)
        return built

    def read(name):
        return list(datasets.read_molecules(folder / name))

    def read_sdf():
        return [
            Data(
                z=torch.tensor([atom.GetAtomicNum() for atom in each.GetAtoms()]),
                pos=torch.from_numpy(each.GetConformer().GetPositions()),
            )
            for each in Chem.SDMolSupplier(str(folder / "a.sdf"), removeHs=False)
        ]

    yield (
        "`read_molecules`, SMILES",
        "RDKit",
        lambda: (
            lambda: list(map(embed, smiles)),
            partial(read, "a.smi"),
        ),
    )
    record = Chem.MolToMolBlock(embed(smiles[0])) + "$$$$\n"
    (folder / "a.sdf").write_text(record * (1, 300, 3000)[setting.size])
    yield "`read_molecules`, SDF", "RDKit", lambda: (read_sdf, partial(read, "a.sdf"))


def meshes(setting, folder):
    mesh = setting.mesh()
    for kind in ("obj", "off", "ply", "stl"):
        trimesh.Trimesh(mesh.pos, mesh.face.T).export(path := folder / f"a.{kind}")
        reads = partial(trimesh.load_mesh, path), partial(datasets.read_mesh, path)
        yield f"`read_mesh`, {kind.upper()}", "trimesh", partial(list, reads)

    count = (1, 30, 300)[setting.size]
    paths = [folder / f"shapes/ball/train/{n}.obj" for n in range(count)]
    write_meshes(paths)
    with tarfile.open(folder / "shapes.tar.gz", "w:gz") as archive:
        archive.add(folder / "shapes", "shapes")
    for kind, name in ((datasets.MeshFolder, "shapes"), (datasets.SHREC11, "shapes.tar.gz")):
        reads = lambda: list(map(trimesh.load_mesh, paths)), partial(kind, folder / name)
        yield row(f"`{kind.__name__}`", "trimesh", *reads)


def write_meshes(paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        trimesh.creation.icosphere(2).export(path)


def series(setting, folder):
    def make_steps():
        lat, lon = geometry.panorama_coordinates(3 * 2**setting.level, 6 * 2**setting.level)
        values = np.random.default_rng(0).normal(size=(3, 4, len(lat), len(lon))).astype("f4")
        variables = {n: (("time", "lat", "lon"), v) for n, v in zip("tuv", values, strict=True)}
        xarray.Dataset(variables, {"lat": lat, "lon": lon}).to_netcdf(folder / "a.nc")
        ours = datasets.SphereSeries(folder / "a.nc", setting.level, ["t"], [("u", "v")])
        source = xarray.open_dataset(folder / "a.nc", cache=False)
        at_lat, at_lon = (xarray.DataArray(each) for each in degrees_of(ours.sphere.pos.numpy()))
        return lambda: source.isel(time=[0, 1]).interp(lat=at_lat, lon=at_lon), lambda: ours[0]

    yield "`SphereSeries`, a sample", "xarray's `interp`", make_steps


def benchmarks(setting):
    count = (2, 320, 3200)[setting.size]
    yield (
        "`QM9`, an epoch",
        "`InMemoryDataset`",
        lambda: epochs(datasets.QM9("datasets/qm9")[:count]),
    )
    yield (
        "`IcoMNIST`, an epoch",
        "`InMemoryDataset`, projected beforehand",
        lambda: epochs(
            datasets.IcoMNIST("datasets", train=False, rotation="random")[: count // 10 + 1]
        ),
    )
