from ..readers.meshes import parse_mesh, read_mesh  # noqa: F401
