import gzip
import hashlib
import math
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from .._files import write_atomically
from ..geometry import icosphere
from ..geometry.icosahedral import draw_rotations
from ._download import fetch

URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
# Of the uncompressed files, so that a recompressed copy is good too.
CHECKSUMS = {
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}


def _find(root: Path, name: str) -> Path | None:
    """The file in ``root`` or in the folders where torchvision and others put it."""
    names = [stem + end for stem in (name, name.replace("-idx", ".idx")) for end in (".gz", "")]
    folders = ("", "raw", "mnist", "mnist/raw", "MNIST", "MNIST/raw")
    paths = (root / folder / each for folder in folders for each in names)
    return next(filter(Path.is_file, paths), None)


def _decompress(content: bytes, source: Path | str) -> bytes:
    try:
        return gzip.decompress(content) if str(source).endswith(".gz") else content
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{source} is damaged: {error}") from error


def _download(root: Path, name: str) -> Path:
    url, path = f"{URL}/{name}.gz", root / "mnist" / f"{name}.gz"
    content = fetch(url, f"{name}.gz is not under {root}")
    if hashlib.sha256(_decompress(content, url)).hexdigest() != CHECKSUMS[name]:
        raise ValueError(f"{url} does not have the checksum of MNIST")
    write_atomically(path, content)
    return path


def _read_idx(root: Path, name: str, dims: int) -> Tensor:
    path = _find(root, name) or _download(root, name)
    content, header = _decompress(path.read_bytes(), path), 4 + 4 * dims
    shape = [int.from_bytes(content[i : i + 4]) for i in range(4, header, 4)]
    if content[:4] != bytes([0, 0, 8, dims]) or len(content) != header + math.prod(shape):
        raise ValueError(f"{path} is not a whole IDX file of bytes in {dims} dimensions")
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).reshape(shape).copy())


def project(images: Tensor, pos: Tensor, rotations: Tensor, warps: Tensor | None = None) -> Tensor:
    """Images ``[B, H, W]`` as scalar fields ``[B, N, 1]``, by stereographic projection.

    The circle inscribed in an image becomes the northern hemisphere, which is then rotated.
    ``warps`` are affine maps ``[B, 2, 3]`` of the image's square, for augmentation.
    """
    x, y, z = (rotations.mT @ pos.T).unbind(dim=1)
    plane = torch.stack([x, -y], dim=1) / (1 + z).clamp(min=1e-3)[:, None]
    # The south pole is the point at infinity, though x and y vanish there.
    plane = plane.masked_fill(z[:, None] < -0.9, 9.0)
    if warps is not None:
        plane = torch.baddbmm(warps[:, :, 2:], warps[:, :, :2], plane)
    pixels = images[:, None].to(pos.dtype) / 255
    sampled = torch.nn.functional.grid_sample(pixels, plane.mT[:, :, None], align_corners=False)
    return sampled[:, 0]


class IcoMNIST(Dataset):
    """MNIST on the icosphere. Each ``Data`` is the sphere, with ``x`` (``[N, 1]``) and ``y``.

    Digits are projected when they are read, so nothing is written beside a download.

    Args:
        root: A folder with the four IDX files, gzipped or not. Missing ones are downloaded.
        train: The 60,000 training digits, or else the 10,000 test digits.
        rotation: ``"none"``, or for each digit an ``"icosahedral"`` or a ``"random"`` one.
        level: The level of the sphere.
        seed: Fixes the rotations.
        transform: Applied to each digit when it is read.
    """

    def __init__(
        self,
        root: str | Path,
        train: bool = True,
        rotation: str = "none",
        level: int = 4,
        seed: int = 0,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(str(root), transform)
        part, folder = "train" if train else "t10k", Path(root).expanduser()
        self.sphere = icosphere(level)
        self.images = _read_idx(folder, f"{part}-images-idx3-ubyte", 3)
        self.labels = _read_idx(folder, f"{part}-labels-idx1-ubyte", 1).long()
        if len(self.images) != len(self.labels):
            raise ValueError(f"{root} has {len(self.images)} images, but {len(self.labels)} labels")
        self.rotations = draw_rotations(
            rotation, len(self.labels), np.random.default_rng([seed, train])
        )

    @property
    def num_classes(self) -> int:
        return 10

    def len(self) -> int:
        return len(self.labels)

    def get(self, idx: int) -> Data:
        x = project(self.images[idx, None], self.sphere.pos, self.rotations[idx, None])[0]
        return Data(x=x, y=self.labels[idx, None], **self.sphere.to_dict())
