"""Optional dependencies."""

import importlib.util


def require(*modules: str, extra: str = "all") -> None:
    """Say what to install if one of ``modules`` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"This feature needs {module}. Install pyg-gauge with its '{extra}' extra: "
                f'pip install ".[{extra}]" in its checkout.',
                name=module,
            )
