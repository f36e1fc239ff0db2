"""The default molecular model's first training step, with cold and then warm kernel caches."""

import os
import subprocess
import sys
import tempfile

from measure import describe_machine

PROGRAM = """
import time
from torch_geometric.data import Batch
from pyg_gauge.datasets import QM9
from pyg_gauge.models import MoleculeNet
batch = Batch.from_data_list(list(QM9("datasets/qm9")[50_000:50_032]))
start = time.perf_counter()
MoleculeNet()(batch).sum().backward()
print(f"{time.perf_counter() - start:.1f} s, building the model included")
"""

if __name__ == "__main__":
    print(describe_machine())
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYG_GAUGE_CACHE": cache}
        for state in ("cold", "warm"):
            print(state, end=": ", flush=True)
            subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
