"""e3nn's ``o3``, which the rest of the package imports from here."""

from torch.serialization import get_safe_globals, safe_globals

# e3nn 0.4.4 unpickles constants that hold slices as it loads, which torch.load refuses by default.
# They are allowed for that moment. Leaving the block would also take away a user's own permission.
with safe_globals([] if slice in get_safe_globals() else [slice]):
    from e3nn import o3

__all__ = ["o3"]
