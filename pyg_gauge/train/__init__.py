"""Training on a time budget. Needs the extra ``all``."""

from .._extras import require

require("lightning", "matplotlib")

from .atoms import atoms_task  # noqa: E402
from .ico_mnist import ico_mnist_task  # noqa: E402
from .meshes import meshes_task, shrec11_task  # noqa: E402
from .qm9 import qm9_task  # noqa: E402
from .run import fit  # noqa: E402
from .soap import Soap  # noqa: E402
from .sphere import sphere_task  # noqa: E402
from .task import Split, Task, evaluate  # noqa: E402

__all__ = [
    "Soap",
    "Split",
    "Task",
    "atoms_task",
    "evaluate",
    "fit",
    "ico_mnist_task",
    "meshes_task",
    "qm9_task",
    "shrec11_task",
    "sphere_task",
]
