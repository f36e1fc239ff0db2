"""Input features of a mesh that do not change under rigid motion or scaling."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups import PlanarGroup
from .mesh import read_mesh_arrays
from .surface_edges import singular_nodes
from .triangles import Array, corners, lengths

# Diffusion times, on a mesh of unit area.
_TIMES = (0.0005, 0.002, 0.008, 0.032)
MESH_FEATURES = f"{2 * len(_TIMES) + 2}x0+1x1"


def _laplacian(
    triangles: Array, angles: Array, quality: Array, count: int
) -> scipy.sparse.csr_array:
    """Cotangent weights, bounded and never negative, so that slivers do no harm."""
    cotangents = np.cos(angles) / np.hypot(np.sin(angles), 1e-2) * quality[:, None]
    ends = np.roll(triangles, -1, axis=1).ravel(), np.roll(triangles, -2, axis=1).ravel()
    weights = scipy.sparse.csr_array((cotangents.ravel() / 2, ends), (count, count))
    weights = (weights + weights.T).maximum(0)
    return scipy.sparse.diags_array(weights.sum(axis=1)) - weights


def mesh_features(surface: Data, dtype: torch.dtype | None = None) -> Tensor:
    """Features of the type ``MESH_FEATURES``, for one mesh that has its ``frame``.

    The scalars are the Gaussian curvature and the size of the mean curvature, each smoothed over
    four distances; the distance from the centroid; and its part along the normal, squared. The
    vector is its tangent part. None depends on which side of the surface is outside.

    They are computed in float64, and returned as ``dtype``: by default torch's, as layers have it.
    """
    pos, triangles = read_mesh_arrays(surface.pos, surface.face)
    count, members = len(pos), triangles.ravel()
    angles, normals, face_areas = corners(pos, triangles)
    whole = face_areas.sum()
    if not whole > 0:
        raise ValueError("The mesh has no area")
    area = np.bincount(members, np.repeat(face_areas / (3 * whole), 3), count)
    offsets = (pos - area @ pos) / np.sqrt(whole)
    laplacian = _laplacian(triangles, angles, lengths(normals), count)

    # A closed fan has as many faces as neighbours. At a boundary, no curvature is defined.
    sides = np.r_[members, np.roll(triangles, -1, axis=1).ravel()].reshape(2, -1)
    neighbors = np.bincount(
        np.unique(np.r_[sides[0] * count + sides[1], sides[1] * count + sides[0]]) // count,
        minlength=count,
    )
    has_side = lengths(pos[sides[0]] - pos[sides[1]]) > 0
    inner = (neighbors == np.bincount(members, minlength=count)) & (neighbors > 0)
    inner[triangles[~has_side.reshape(-1, 3).all(axis=1)]] = False
    defects = 2 * np.pi - np.bincount(members, angles.ravel(), count)
    sources = (
        np.stack([defects / (4 * np.pi), lengths(laplacian @ offsets) / 7], axis=1) * inner[:, None]
    )

    mass = area + 1e-3 / count
    columns = []
    for time in _TIMES:
        system = (scipy.sparse.diags_array(mass) + time * laplacian).tocsc()
        solver = scipy.sparse.linalg.splu(system, "MMD_AT_PLUS_A", options={"SymmetricMode": True})
        columns.append(np.arcsinh(solver.solve(sources)))
    tangent = np.einsum("nai,ni->na", surface.frame.cpu().double().numpy(), offsets)
    framed = (
        ~singular_nodes(surface.edge_index, surface.edge_geom, count, PlanarGroup(0)).cpu().numpy()
    )
    tangent *= 4 * framed[:, None]
    distance = 4 * lengths(offsets)
    height = (distance**2 - lengths(tangent) ** 2) * framed
    features = torch.from_numpy(np.column_stack([*columns, distance, height, tangent]))
    return features.to(surface.frame.device, dtype or torch.get_default_dtype())
