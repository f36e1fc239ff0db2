"""Telling which package wrote a file, by its content."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from .base import Potential
from .mace_file import is_mace, is_mace_checkpoint, read_mace
from .nequip_file import (
    is_nequip_checkpoint,
    is_nequip_package,
    read_nequip_checkpoint,
    read_nequip_package,
)
from .nequix_file import is_nequix, read_nequix
from .sevennet_file import is_sevennet, read_sevennet
from .torch_file import load_torch_file

_FOREIGN = "it is no model of SevenNet, Nequix, NequIP or MACE, and no model.json"
# What readers run into where a file does not hold what its format promises.
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    zipfile.BadZipFile,
)


def read_potential(path: Path, head: str | None = None) -> Potential:
    """The potential in another package's file, in float32."""
    try:
        # Layers draw weights that are then replaced, which must not move the caller's seed.
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            model = _read(path, head)
            model.refine_tables()
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    except _DAMAGE as error:
        reason = repr(error).partition("\n")[0]
        raise ValueError(f"Cannot read {path}: its content is not as expected, {reason}") from error
    model.info["dataset"] = path.name
    return model


def _read(path: Path, head: str | None) -> Any:
    if is_nequix(path):
        return read_nequix(path, head)
    if not zipfile.is_zipfile(path):
        raise ValueError(f"it is cut short, or {_FOREIGN}")
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if is_nequip_package(members):
        return read_nequip_package(path, head)
    if any(name.endswith("/constants.pkl") or "/aotinductor/" in name for name in members):
        raise ValueError(
            "it is a compiled or TorchScript model, which is code. Give the checkpoint, the "
            ".nequip.zip or the .model file that it was made from"
        )
    saved = load_torch_file(path)
    if is_mace(saved):
        return read_mace(saved, head).float()
    if is_mace_checkpoint(saved):
        raise ValueError("it holds MACE's weights without their architecture. Give the .model file")
    if is_sevennet(saved):
        return read_sevennet(saved, head)
    if is_nequip_checkpoint(saved):
        return read_nequip_checkpoint(saved, head)
    raise ValueError(_FOREIGN)
