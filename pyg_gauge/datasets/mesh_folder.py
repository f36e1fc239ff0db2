from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data, InMemoryDataset
from tqdm import tqdm

from ..readers.meshes import MESH_SUFFIXES, read_mesh
from ..readers.vertex_labels import read_vertex_labels

LABEL_SUFFIXES = (".txt", ".seg", ".labels")
NO_LABEL = -100  # which cross_entropy ignores
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAMES_IN_A_REMARK = 10


class MeshFolder(InMemoryDataset):
    """A folder of OBJ, OFF, PLY or STL files, with a class for each mesh or for each vertex.

    If each mesh has a ``.txt``, ``.seg`` or ``.labels`` file of its name, that holds a line for
    each vertex of the file. Otherwise its class is the folder that it is in. Folders named
    ``train``, ``val`` and ``test``, at any depth, assign splits.

    Attributes:
        classes: The names of the labels in ``y``. A vertex without a label has -100 there.
        per_vertex: Which kind of label was found.
        paths: Each mesh's file.
        splits: Each mesh's ``"train"``, ``"valid"`` or ``"test"``, or ``None``.
        remarks: Lines that name what was left unused.
    """

    def __init__(
        self,
        root: str | Path,
        transform: Callable[[Data], Data] | None = None,
        pre_transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(None, transform)
        root = Path(root).expanduser()
        files = sorted(_leaves(root)) if root.is_dir() else []
        self.paths = [p for p in files if p.suffix.lower() in MESH_SUFFIXES and not p.is_dir()]
        if not self.paths:
            raise ValueError(f"There are no {', '.join(MESH_SUFFIXES)} files under {root}")
        folders = [path.relative_to(root).parts[:-1] for path in self.paths]
        self.splits = [
            next((_SPLITS[p.lower()] for p in parts if p.lower() in _SPLITS), None)
            for parts in folders
        ]
        groups = ["/".join(p for p in parts if p.lower() not in _SPLITS) for parts in folders]
        by_stem = {p.with_suffix(""): p for p in files if p.suffix.lower() in LABEL_SUFFIXES}
        label_files = [by_stem.get(path.with_suffix("")) for path in self.paths]
        self.per_vertex = any(label_files)
        for path, label_file, group in zip(self.paths, label_files, groups, strict=True):
            if not (label_file if self.per_vertex else group):
                remedy = "" if self.per_vertex else ", or move it into a folder for its class"
                raise ValueError(
                    f"{path} has no label. Add {path.stem}.txt with one for each vertex{remedy}."
                )
        used = {*self.paths, *label_files}
        self.remarks = _unused_remarks(p.relative_to(root) for p in files if p not in used)
        if self.per_vertex and len(named := sorted(set(groups) - {""})) > 1:
            self.remarks.append(
                f"The label files give the classes, and these folders do not: {_listed(named)}"
            )

        meshes = [read_mesh(path) for path in tqdm(self.paths, "Reading meshes", delay=2)]
        labels = [
            read_vertex_labels(file, len(mesh.vertex_map), mesh.num_nodes) if file else [group]
            for mesh, file, group in zip(meshes, label_files, groups, strict=True)
        ]
        self.classes, numbers = _number_classes(labels)
        for mesh, names in zip(meshes, labels, strict=True):
            mesh.y = torch.tensor([numbers[name] for name in names])
        if self.per_vertex:
            self._label_nodes(meshes, [str(path.relative_to(root)) for path in self.paths])
        self.data, self.slices = self.collate(
            meshes if pre_transform is None else list(map(pre_transform, meshes))
        )

    def _label_nodes(self, meshes: Sequence[Data], names: Sequence[str]) -> None:
        missing, disputed = [], []
        for mesh, name in zip(meshes, names, strict=True):
            if count := int((mesh.y == NO_LABEL).sum()):
                missing.append(f"{name} ({count})")
            if len(mesh.y) != mesh.num_nodes:
                mesh.y, count = _join_labels(mesh.y, mesh.vertex_map, mesh.num_nodes)
                disputed += [f"{name} ({count})"] if count else []
        if missing:
            self.remarks.append(f"Vertices have no label in {_listed(missing)}")
        if disputed:
            self.remarks.append(
                "Vertices at one place have different labels, so that none of those counts, in "
                + _listed(disputed)
            )


def _leaves(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible files and empty folders. Links are followed, unless they lead back up."""
    above = *above, folder.resolve()
    entries = [p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX"))]
    if not entries:
        yield folder
    for path in entries:
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from _leaves(path, above)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_IN_A_REMARK
    return ", ".join(names[:_NAMES_IN_A_REMARK]) + (f" and {more} more" if more > 0 else "")


def _unused_remarks(paths: Iterable[Path]) -> list[str]:
    """A line for each ending, so that a thousand textures hide no stray label file."""
    by_suffix = defaultdict(list)
    for path in paths:
        by_suffix[path.suffix.lower()].append(str(path))
    return [f"Not used: {_listed(names)}" for names in by_suffix.values()]


def _number_classes(
    labels: Iterable[Sequence[str | None]],
) -> tuple[list[str], dict[str | None, int]]:
    """The sorted classes, as each was first spelled, and the number of every spelling."""
    spellings = dict.fromkeys(name for names in labels for name in names if name is not None)
    first = {name.casefold(): name for name in reversed(spellings)}
    # Stored runs depend on this order.
    classes = sorted(first.values(), key=lambda name: (name.isdigit() * len(name), name))
    numbers = {name.casefold(): number for number, name in enumerate(classes)}
    return classes, {None: NO_LABEL, **{name: numbers[name.casefold()] for name in spellings}}


def _join_labels(y: Tensor, vertex_map: Tensor, nodes: int) -> tuple[Tensor, int]:
    """The label that each node's vertices agree on, and the number of nodes where they do not."""
    known = y != NO_LABEL
    low, high = (
        torch.full((nodes,), NO_LABEL).scatter_reduce_(
            0, vertex_map[known], y[known], reduction, include_self=False
        )
        for reduction in ("amin", "amax")
    )
    return low.where(low == high, NO_LABEL), int((low != high).sum())
