"""Training on a time budget. Needs the extra ``all``."""

from .._extras import require

require("lightning", "matplotlib")

from .ico_mnist import ico_mnist_task  # noqa: E402
from .meshes import meshes_task, shrec11_task  # noqa: E402
from .qm9 import qm9_task  # noqa: E402
from .run import fit  # noqa: E402
from .task import Task, evaluate  # noqa: E402

__all__ = ["Task", "evaluate", "fit", "ico_mnist_task", "meshes_task", "qm9_task", "shrec11_task"]
