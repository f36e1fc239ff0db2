"""A model on disk: ``model.json``, and the safetensors file that it names."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from .._files import write_atomically
from .gridded.base import GriddedModel
from .gridded.diagnoser import Diagnoser
from .gridded.forecaster import Forecaster
from .icosahedral import IcoClassifier, IcoUNet
from .mesh import MeshClassifier, MeshUNet
from .molecule_net import MoleculeNet
from .own import OwnPotential
from .potentials.files import read_potential
from .potentials.mace import MACE
from .potentials.nequip import NequIP
from .sphere import SphereClassifier, SphereUNet

FORMAT_VERSION = 1
# Loading builds one of these and nothing else, so a model's author runs no code of theirs.
ARCHITECTURES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(MoleculeNet, NequIP, MACE, MeshClassifier, MeshUNet),
        *(IcoClassifier, IcoUNet, SphereClassifier, SphereUNet, Forecaster, Diagnoser),
    )
}
_PRETRAINED = Path(__file__).parent / "pretrained"
_DTYPES = {name: getattr(torch, name) for name in ("float16", "bfloat16", "float32", "float64")}


def _weights_name(content: bytes) -> str:
    return f"model-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"


def _shipped() -> list[str]:
    return sorted(path.name for path in _PRETRAINED.iterdir())


def _is_shipped(name: str | Path) -> bool:
    return not Path(name).exists() and str(name) in _shipped()


def _description_path(folder: str | Path) -> Path:
    return Path(folder) if Path(folder).is_file() else Path(folder) / "model.json"


def is_gridded(folder: str | Path) -> bool:
    """Whether it holds a model for NetCDF files. What is wrong with it is left for loading."""
    path = _description_path(folder)
    try:
        description = json.loads(path.read_bytes()) if path.suffix == ".json" else {}
        return issubclass(ARCHITECTURES[description["architecture"]], GriddedModel)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def can_be_saved(model: Any) -> bool:
    return type(model) in (*ARCHITECTURES.values(), OwnPotential)


def save_model(model: Any, folder: str | Path, info: dict[str, Any] | None = None) -> None:
    """Write ``model`` to ``folder``. A kill leaves the old model or the new one, never a mix.

    Args:
        model: One of the networks of :mod:`pyg_gauge.models`.
        folder: Made if it is missing.
        info: Anything that JSON can hold, which :func:`load_model` returns as ``model.info``.
    """
    import safetensors.torch

    folder, name = Path(folder), type(model).__name__
    if not can_be_saved(model):
        raise TypeError(f"Only {', '.join(ARCHITECTURES)} can be saved this way, not {name}")
    state = {key: value.detach().cpu().contiguous() for key, value in model.state_dict().items()}
    # The copies are for tied weights, which safetensors refuses.
    content = safetensors.torch.save({key: value.clone() for key, value in state.items()})
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": name,
        "config": model.config,
        "dtype": str(next(model.parameters()).dtype).removeprefix("torch."),
        "weights": _weights_name(content),
        "info": getattr(model, "info", {}) if info is None else info,
    }
    text = json.dumps(description, indent=2) + "\n"
    write_atomically(folder / _weights_name(content), content)
    write_atomically(folder / "model.json", text.encode())
    for path in folder.glob(f"model-{'[0-9a-f]' * 12}.safetensors"):
        if path.name != description["weights"]:
            path.unlink()


def load_model(
    folder: str | Path, head: str | None = None, module: torch.nn.Module | None = None
) -> Any:
    """Read a model, on the CPU and in evaluation mode. No code from its files is run.

    Args:
        folder: One that :func:`save_model` wrote, a file of SevenNet, Nequix, NequIP or MACE, or
            the name of a model that ships inside the package.
        head: The head or fidelity, for such a file that has several.
        module: For a run that trained a module of your own, a new instance of it. It gets the
            weights, and is returned inside an :class:`OwnPotential`.
    """
    import safetensors.torch

    if _is_shipped(folder):
        folder = _PRETRAINED / folder
    if Path(folder).is_file() and Path(folder).suffix != ".json":
        return read_potential(Path(folder), head).eval()
    path = _description_path(folder)
    if not path.exists():
        raise FileNotFoundError(f"There is no saved model in {folder}: model.json is missing")
    try:
        description = json.loads(path.read_text(encoding="utf-8-sig"))
        version = description["format_version"]
        if version > FORMAT_VERSION:
            raise NotImplementedError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade pyg-gauge."
            )
        model = _build(description, module, folder)
        model.to(_DTYPES[description["dtype"]])
        weights, model.info = path.with_name(description["weights"]), description["info"]
    except _WrongModule:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not describe a model: {error!r}") from error
    if head is not None and head != model.info.get("head"):
        raise ValueError(f"The model in {folder} has no head {head!r} to choose")
    content = weights.read_bytes()
    if _weights_name(content) != weights.name:
        raise ValueError(f"{weights} is damaged: its checksum differs from its name")
    try:
        model.load_state_dict(safetensors.torch.load(content))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise ValueError(f"{weights} does not hold this model's weights: {error}") from error
    return model.eval()


class _WrongModule(ValueError):
    """A ``module`` is missing, or is given where none belongs."""


def _build(description: dict[str, Any], module: torch.nn.Module | None, folder: str | Path) -> Any:
    name, config = description["architecture"], description["config"]
    if name != OwnPotential.__name__:
        if module is not None:
            raise _WrongModule(f"{folder} holds a {name}, and no weights for a module of your own")
        if name == MoleculeNet.__name__ and "norm_eps" not in config:
            config = {"block": "basic"} | config  # the first models name no block
        return ARCHITECTURES[name](**config)
    if module is None:
        raise _WrongModule(
            f"{folder} holds the weights of a user's own module, but not its code. Open it in "
            "Python, as load_model(folder, module=YourModule(...))."
        )
    return OwnPotential(module, **config)


def load_pretrained(name: str = "qm9-U0") -> Any:
    """Read a model that ships inside the package."""
    if name not in _shipped():
        raise ValueError(f"The shipped models are {', '.join(_shipped())}, not {name!r}")
    return load_model(_PRETRAINED / name)


def load_for_generated(name: str | Path) -> Any:
    """A shipped model's twin that learned from RDKit's geometries, or ``None`` for other models."""
    twin = f"{name}-rdkit"
    return load_pretrained(twin) if _is_shipped(name) and twin in _shipped() else None
