"""Write a small Nequix model with random weights. Run it with nequix's Python."""

from pathlib import Path

import equinox
import jax
from nequix.model import Nequix, save_model

NUMBERS = [14, 1, 8, 6, 29, 38, 22]
OPTIONS = {
    "hidden_irreps": "4x0e + 3x1o + 2x2e",
    "lmax": 2,
    "cutoff": 4.5,
    "n_layers": 3,
    "radial_basis_size": 6,
    "radial_mlp_size": 5,
    "radial_mlp_layers": 2,
    "radial_polynomial_p": 6.0,
    "mlp_init_scale": 4.0,
    "index_weights": True,
    "layer_norm": True,
    "shift": -0.5,
    "scale": 0.8,
    "avg_n_neighbors": 20.0,
}

energies = [-1.0 - n for n in range(len(NUMBERS))]
model = Nequix(jax.random.key(0), len(NUMBERS), atom_energies=energies, **OPTIONS)
noise = jax.tree.map(
    lambda each: 0.1 * jax.random.normal(jax.random.key(each.size), each.shape),
    equinox.filter(model, equinox.is_inexact_array),
)
config = OPTIONS | {"atomic_numbers": NUMBERS}
save_model(Path(__file__).with_name("nequix.nqx"), equinox.apply_updates(model, noise), config)
