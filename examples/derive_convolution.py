"""A linear map that commutes with shifts can only be a convolution."""

import torch

from pyg_gauge.groups import solve_constraint

PIXELS = 5

shift = torch.eye(PIXELS).roll(1, dims=0)
basis = solve_constraint(shift, shift)
print(f"Of {PIXELS**2} weights, W @ shift = shift @ W leaves {len(basis)} free, shared like this:")
print((basis != 0).int().argmax(dim=0).numpy())

taps, signal = torch.randn(PIXELS).double(), torch.randn(PIXELS).double()
matrix = torch.einsum("k,kij->ij", taps, basis) * PIXELS**0.5
wrapped = torch.cat([signal, signal[:-1]])
convolved = torch.nn.functional.conv1d(wrapped[None], taps[None, None])[0]
torch.testing.assert_close(matrix @ signal, convolved)
print("That circulant matrix is circular conv1d.")
