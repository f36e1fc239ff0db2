"""Optional dependencies."""

import importlib.util


def require(*modules: str, extra: str = "all") -> None:
    """Say what to install if one of ``modules`` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            # These extras compile against the torch that is installed.
            flags = "--no-build-isolation " if extra in ("scatter", "cluster") else ""
            raise ModuleNotFoundError(
                f"This feature needs {module}. Install pyg-gauge with its '{extra}' extra: "
                f'pip install {flags}".[{extra}]" in its checkout.',
                name=module,
            )
