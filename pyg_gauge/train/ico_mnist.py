"""The IcoMNIST benchmark."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets.ico_mnist import IcoMNIST, project
from ..geometry.icosahedral import draw_rotations
from ..models import IcoClassifier, SphereClassifier
from .task import Recipe, Split, Task, fingerprint

_NETWORKS = {"icosahedral": IcoClassifier, "sphere": SphereClassifier}


def _fixed(digits: IcoMNIST, start: int = 0) -> Split:
    def collate(positions: Tensor) -> Data:
        chosen = positions + start
        x = project(digits.images[chosen], digits.sphere.pos, digits.rotations[chosen])
        return Data(x=x, y=digits.labels[chosen])

    return Split(len(digits) - start, collate, fingerprint(digits.images, digits.labels))


def _augmented(digits: IcoMNIST, size: int, rotation: str, warps_turn: bool) -> Split:
    """A new rotation and a slight affine warp each time that a digit is drawn."""
    reach = 0.05 if rotation == "random" else 0.12  # any rotation already varies the sampling

    def collate(positions: Tensor) -> Data:
        generator = np.random.default_rng(positions.tolist())
        noise = torch.from_numpy(generator.uniform(-reach, reach, (len(positions), 2, 3)))
        if not warps_turn:
            noise[:, 1, 0] = noise[:, 0, 1]
        warps = (torch.eye(2, 3) + noise).to(digits.sphere.pos)
        rotations = draw_rotations(rotation, len(positions), generator)
        x = project(digits.images[positions], digits.sphere.pos, rotations, warps)
        return Data(x=x, y=digits.labels[positions])

    return Split(size, collate, fingerprint(digits.images, digits.labels))


def ico_mnist_task(
    root: str | Path,
    rotation: str = "none",
    seed: int = 0,
    network: str = "icosahedral",
    **config: Any,
) -> Task:
    """Train and test with one kind of ``rotation``. The last twelfth of the digits validates.

    The ``network`` is :class:`~pyg_gauge.models.IcoClassifier`, or for ``"sphere"``
    :class:`~pyg_gauge.models.SphereClassifier`, and gets ``config``. An unrotated run is also
    tested under the rotations that its network is made for.
    """
    if network not in _NETWORKS:
        raise ValueError(f"'network' must be one of {', '.join(_NETWORKS)}, got {network!r}")
    torch.manual_seed(seed)
    model, is_icosahedral = _NETWORKS[network](**config), network == "icosahedral"
    level: Any = model.config["level"]
    digits = IcoMNIST(root, True, rotation, level)
    tests = {"": _fixed(IcoMNIST(root, False, rotation, level))}
    if rotation == "none":
        unseen = "icosahedral" if is_icosahedral else "random"
        tests[f"_{unseen}"] = _fixed(IcoMNIST(root, False, unseen, level))
    size = len(digits) * 11 // 12
    recipe = Recipe(
        {"seed": seed, "rotation": rotation},
        config.keys(),
        lambda stored: ico_mnist_task(root, rotation, seed, network, **stored),
    )
    return Task(
        name=f"{'ico' if is_icosahedral else network}-mnist-{rotation}".removesuffix("-none"),
        model=model,
        train=_augmented(digits, size, rotation, warps_turn=is_icosahedral),
        valid=_fixed(digits, size),
        tests=tests,
        loss=lambda scores, batch: torch.nn.functional.cross_entropy(
            scores, batch.y, label_smoothing=0.1
        ),
        metrics=lambda scores, batch: {"accuracy": 100.0 * (scores.argmax(dim=1) == batch.y)},
        units={f"accuracy{suffix}": "%" for suffix in tests},
        maximize=True,
        learning_rate=3e-3 if is_icosahedral else 6e-3,
        weight_decay=0.05,
        optimizer="adamw" if is_icosahedral and rotation != "random" else "soap",
        replay=is_icosahedral,  # the other network draws its graphs anew in each step
        info={"dataset": "IcoMNIST", "rotation": rotation},
    ).built_by(recipe)
