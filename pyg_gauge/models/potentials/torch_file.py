"""Reading a file of ``torch.save`` or ``torch.package`` without running code from it.

A pickle can only call what the unpickler hands it for a name. This one imports nothing: it knows
how to make tensors, arrays and plain containers, and every other name becomes a :class:`StandIn`.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

_STORAGES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}
_MODULE_PARTS = "_parameters", "_buffers", "_modules"


class StandIn:
    """The record of an object or of a call. Attributes are read as on the object itself.

    A class or function that the file only names is a subclass of this, with its ``origin``.

    Attributes:
        origin: The full name of the class or function, such as ``"e3nn.o3._linear.Linear"``.
        arguments: What it was called with. A subclass of ``tuple`` has its items in the first.
        state: What pickle would have restored, which is as a rule the object's ``__dict__``.
        entries: The items of a subclass of ``dict`` or ``list``.
    """

    origin = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **options: Any) -> "StandIn":
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, {}, {}
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value

    def __getattr__(self, name: str) -> Any:
        state = self.state if isinstance(self.state, dict) else {}
        for place in (state, *(state.get(part, {}) for part in _MODULE_PARTS)):
            if name in place:
                return place[name]
        raise AttributeError(f"{self.origin} has no '{name}'")

    def __repr__(self) -> str:
        return f"<{self.origin}>"


def class_name(value: Any) -> str:
    """The last part of a stand-in's origin, or the name of any other value's type."""
    return getattr(value, "origin", type(value).__name__).rpartition(".")[2]


def children(module: StandIn) -> dict[str, StandIn]:
    """The submodules of a pickled ``torch.nn.Module``, in their order."""
    found = module.state.get("_modules", {})  # a module of torch.fx is pickled as a call
    return {name: child for name, child in found.items() if child is not None}


def named_tensors(module: StandIn, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The parameters and buffers of a pickled module, with the names of its ``state_dict``."""
    for part in ("_parameters", "_buffers"):
        for name, tensor in module.state.get(part, {}).items():
            if tensor is not None:
                yield prefix + name, tensor
    for name, child in children(module).items():
        yield from named_tensors(child, f"{prefix}{name}.")


def load_torch_file(path: str | Path | IO[bytes], member: str = "data.pkl") -> Any:
    """What was saved, on the CPU. ``member`` is the pickle's name inside the archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            storages = "data" if member == "data.pkl" else ".data"
            with archive.open(f"{root}/{member}") as stream:
                return _ArchiveUnpickler(stream, archive, f"{root}/{storages}").load()
    except (OSError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).partition("\n")[0]
        raise ValueError(f"it is damaged, or torch.save did not write it ({reason})") from error


def load_pickle(content: bytes) -> Any:
    """A plain pickle inside such a file, as e3nn makes of its generated modules."""
    return _Unpickler(io.BytesIO(content)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}".replace("__builtin__.", "builtins.").replace("._core", ".core")
        if origin in _MAKERS:  # wrapped, since a pickle can set attributes on what it is handed
            return lambda *arguments: _MAKERS[origin](*arguments)
        return type("StandIn", (StandIn,), {"origin": origin})

    def persistent_load(self, identity: Any) -> Any:
        return identity


class _ArchiveUnpickler(_Unpickler):
    def __init__(self, stream: IO[bytes], archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(stream)
        self.archive, self.folder = archive, folder
        self.storages: dict[str, Tensor] = {}

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] != "storage":  # an object that torch.package restores with its own code
            return self.find_class("torch.package", identity[0])(*identity[1:])
        _, kind, key, *_ = identity
        if key not in self.storages:
            name = f"{key}.storage" if self.folder.endswith("/.data") else key
            self.storages[key] = _storage(self.archive.read(f"{self.folder}/{name}"), kind)
        return self.storages[key]


def _storage(content: bytes, kind: StandIn) -> Tensor:
    dtype = _STORAGES[kind.origin]
    if not content:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(bytearray(content), dtype=dtype)


def _storage_in_pickle(content: bytes) -> Tensor:
    """Five pickles, of which the fourth names the type, then a count of 8 bytes, then the data."""
    stream = io.BytesIO(content)
    headers = [_Unpickler(stream).load() for _ in range(5)]
    return _storage(stream.read()[8:], headers[3][1])


def _tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    return torch.as_strided(storage, shape, strides, offset)  # which checks the bounds


def _plain_dtype(record: StandIn) -> np.dtype:
    dtype = np.dtype(str(record.arguments[0])).newbyteorder(record.state[1])
    if dtype.kind not in "biufUS":
        raise ValueError(f"an array holds {dtype}")
    return dtype


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, content = state
        if dtype.arguments[0] != "O8":  # an array of objects stays empty
            super().__setstate__((version, shape, _plain_dtype(dtype), is_fortran, content))


_MAKERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.slice": slice,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 writes bytes
    "torch.Size": tuple,
    "torch.storage._load_from_bytes": _storage_in_pickle,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": lambda dtype, raw: np.frombuffer(
        raw, _plain_dtype(dtype)
    ).item(),
}
