import psutil

# The peak while a graph's geometry is built.
_BYTES_PER_EDGE = 200
_ALWAYS_FITS = 1_000_000


def check_memory(edges: float, what: str, remedy: str) -> None:
    if edges < _ALWAYS_FITS:
        return
    needed, free = edges * _BYTES_PER_EDGE, psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"{what} needs about {needed / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB are "
            f"free. Use {remedy}."
        )
