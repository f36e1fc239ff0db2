"""Training on a time budget. Needs the extra ``all``."""

from .._extras import require

require("lightning", "matplotlib")

from .qm9 import qm9_task  # noqa: E402
from .run import fit  # noqa: E402
from .task import Task, evaluate  # noqa: E402

__all__ = ["Task", "evaluate", "fit", "qm9_task"]
