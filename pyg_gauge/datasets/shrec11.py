import io
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import torch
from torch_geometric.data import Data, InMemoryDataset

from .._files import write_atomically
from ..readers.meshes import parse_mesh
from ._download import fetch

URL = "https://www.dropbox.com/s/w16st84r6wc57u7/shrec_16.tar.gz?dl=1"
ARCHIVE = "shrec_16.tar.gz"


def _read_archive(content: bytes, source: Path | str) -> dict[PurePosixPath, bytes]:
    """The meshes at ``class/split/name.obj``. Nothing is unpacked to disk."""
    try:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            streams = (
                (PurePosixPath(member.name), archive.extractfile(member))
                for member in archive
                if member.isfile()
            )
            files = {
                path: stream.read()
                for path, stream in streams
                if stream and path.match("*/*/[!.]*.obj") and path.parent.name in ("train", "test")
            }
    except (tarfile.TarError, EOFError, OSError) as error:
        raise ValueError(f"{source} is no whole archive: {error}") from error
    if not files:
        raise ValueError(f"{source} holds no meshes at class/train/name.obj")
    return files


class SHREC11(InMemoryDataset):
    """SHREC11 as MeshCNN simplified it: 30 classes, with 480 meshes to train on and 120 to test.

    Each ``Data`` has ``pos``, ``face`` and ``y``. ``classes`` names the labels.

    Args:
        root: The file ``shrec_16.tar.gz``, or a folder for it. It is downloaded if it is missing.
        train: The training meshes, or else the test meshes.
        transform: Applied to each mesh when it is read.
        pre_transform: Applied to each mesh once.
    """

    def __init__(
        self,
        root: str | Path,
        train: bool = True,
        transform: Callable[[Data], Data] | None = None,
        pre_transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(None, transform)
        root = Path(root).expanduser()
        places = root, root / ARCHIVE, root / "meshes" / ARCHIVE, root / "shrec11" / ARCHIVE
        if path := next(filter(Path.is_file, places), None):
            files = _read_archive(path.read_bytes(), path)
        else:
            content = fetch(URL, f"{ARCHIVE} is not under {root}")
            files = _read_archive(content, URL)
            write_atomically(places[-1], content)
        self.classes = sorted({name.parts[-3] for name in files})
        meshes = []
        for name in sorted(name for name in files if (name.parent.name == "train") == train):
            mesh = parse_mesh(files[name], str(name))
            mesh = Data(
                pos=mesh.pos.to(torch.get_default_dtype()),
                face=mesh.face,
                y=torch.tensor([self.classes.index(name.parts[-3])]),
            )
            meshes.append(mesh if pre_transform is None else pre_transform(mesh))
        self.data, self.slices = self.collate(meshes)
