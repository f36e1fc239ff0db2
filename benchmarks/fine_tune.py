"""Fine-tune a SevenNet, beside sevenn's own trainer and beside training from scratch."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from measure import describe_machine, print_header, print_row
from runs import train_all

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint", help="a file of SevenNet")
parser.add_argument("train", help="extended XYZ with 'energy' and 'forces'")
parser.add_argument("test", help="the same")
parser.add_argument("--sevenn", required=True, metavar="PYTHON", help="of sevenn's environment")
parser.add_argument("--minutes", type=float, default=5, help="for each of our two runs")
parser.add_argument("--peer-steps", type=int, default=5)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    shared = ["atoms", options.train, f"--test={options.test}", f"--minutes={options.minutes}"]
    runs = {
        Path(folder, "tuned"): [*shared, f"--fine-tune={options.checkpoint}"],
        Path(folder, "scratch"): shared,
    }
    tuned, scratch = train_all(runs)
    batch_size = json.loads(Path(folder, "tuned", "run.json").read_text())["batch_size"]

script = Path(__file__).with_name("peers") / "sevenn_train.py"
arguments = options.checkpoint, options.train, str(batch_size), str(options.peer_steps)
peer = json.loads(subprocess.check_output([options.sevenn, script, *arguments]).splitlines()[-1])
# By atoms, since its few frames may be larger or smaller than the file's.
peer_frames = peer["atoms"] / np.mean([len(atoms) for atoms in ase.io.iread(options.train)])
peer_rate = peer_frames / peer["seconds"][0]

print(describe_machine())
print_header(
    f"{options.minutes:g} minutes", "Frames/s", "Test forces, meV/Å", "Test energy, meV an atom"
)
for name, run in (("Fine-tuned", tuned), ("The default model, from scratch", scratch)):
    print_row(name, run["samples_per_second"], *map(run["test"].get, ("force_mae", "mae_per_atom")))
print_row("Fine-tuned by sevenn", peer_rate, "", "")
print(
    f"\nFine-tuning is {tuned['samples_per_second'] / peer_rate:.3g} times as fast as sevenn's, "
    f"with {batch_size} frames in a batch."
)
