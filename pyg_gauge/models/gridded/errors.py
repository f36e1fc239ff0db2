import torch
from torch import Tensor


def area_mean(values: Tensor, shares: Tensor) -> Tensor:
    """Of ``[..., cells, channels]``, over the cells that are not NaN. It is NaN if all are."""
    known = ~values.isnan()
    covered = shares @ known.to(shares)
    total = shares @ torch.where(known, values, 0)
    return (total / covered.clamp(min=1e-30)).masked_fill(covered == 0, torch.nan)


def mean_square(errors: Tensor, shares: Tensor) -> Tensor:
    """:func:`area_mean` of the squares, with a gradient of zero where an error is NaN."""
    unknown = errors.isnan()
    squares = errors.masked_fill(unknown, 0).square()
    return area_mean(squares.masked_fill(unknown, torch.nan), shares)
