import contextlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data, InMemoryDataset
from tqdm import tqdm

from ..readers.meshes import MESH_SUFFIXES, read_mesh

LABEL_SUFFIXES = (".txt", ".seg", ".labels")
_SPLITS = {
    "train": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
}


def _read_labels(path: Path) -> list[str]:
    """One label a line. Whole numbers are the same however they are written."""
    labels = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    labels = list(filter(None, labels))
    with contextlib.suppress(ValueError, OverflowError):
        if all(float(label).is_integer() for label in set(labels)):
            return [str(int(float(label))) for label in labels]
    return labels


class MeshFolder(InMemoryDataset):
    """A folder of OBJ, OFF, PLY or STL files, with a label for each mesh or for each vertex.

    If each mesh has a ``.txt``, ``.seg`` or ``.labels`` file of its name, that holds a line for
    each vertex of the file. Otherwise its class is the folder that it is in. Folders named
    ``train``, ``val`` and ``test``, at any depth, assign splits.

    Attributes:
        classes: The names of the labels in ``y``.
        per_vertex: Which kind of label was found.
        paths: Each mesh's file.
        splits: Each mesh's ``"train"``, ``"valid"`` or ``"test"``, or ``None``.
    """

    def __init__(
        self,
        root: str | Path,
        transform: Callable[[Data], Data] | None = None,
        pre_transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(None, transform)
        root = Path(root).expanduser()
        files = [
            p
            for p in sorted(root.rglob("*"))
            if not any(part.startswith((".", "__MACOSX")) for part in p.relative_to(root).parts)
        ]
        self.paths = [path for path in files if path.suffix.lower() in MESH_SUFFIXES]
        if not self.paths:
            raise ValueError(f"There are no {', '.join(MESH_SUFFIXES)} files under {root}")
        folders = [path.relative_to(root).parts[:-1] for path in self.paths]
        self.splits = [
            next((_SPLITS[p.lower()] for p in parts if p.lower() in _SPLITS), None)
            for parts in folders
        ]
        sidecars = {p.with_suffix(""): p for p in files if p.suffix.lower() in LABEL_SUFFIXES}
        self.per_vertex = any(path.with_suffix("") in sidecars for path in self.paths)
        labels = []
        for path, parts in zip(self.paths, folders, strict=True):
            name = "/".join(part for part in parts if part.lower() not in _SPLITS)
            if not (path.with_suffix("") in sidecars if self.per_vertex else name):
                remedy = "" if self.per_vertex else ", or move it into a folder for its class"
                raise ValueError(
                    f"{path} has no label. Add {path.stem}.txt with one for each vertex{remedy}."
                )
            labels.append(
                _read_labels(sidecars[path.with_suffix("")]) if self.per_vertex else [name]
            )
        self.classes = sorted(
            set().union(*labels), key=lambda name: (name.isdigit() * len(name), name)
        )
        numbers = {name: number for number, name in enumerate(self.classes)}

        meshes = []
        for path, names in zip(tqdm(self.paths, "Reading meshes", delay=2), labels, strict=True):
            mesh, y = (
                read_mesh(path),
                torch.tensor([numbers[name] for name in names], dtype=torch.long),
            )
            mesh.y = _node_labels(y, mesh, path) if self.per_vertex else y
            meshes.append(mesh if pre_transform is None else pre_transform(mesh))
        self.data, self.slices = self.collate(meshes)


def _node_labels(y: Tensor, mesh: Data, path: Path) -> Tensor:
    """Where vertices were joined, the first one's label counts."""
    count = len(mesh.vertex_map)
    if len(y) == mesh.num_nodes:
        return y
    if len(y) != count:
        raise ValueError(f"{path} has {count} vertices, but its label file has {len(y)} lines")
    first = torch.full((mesh.num_nodes,), count).scatter_reduce_(
        0, mesh.vertex_map, torch.arange(count), "amin"
    )
    return y[first]
