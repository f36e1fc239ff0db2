"""For sevenn's environment: time its trainer's steps from a checkpoint, and print JSON."""

import json
import random
import sys
import time

import ase.io
from sevenn.train.dataload import graph_build
from sevenn.train.trainer import Trainer
from sevenn.util import load_checkpoint
from torch_geometric.loader import DataLoader

checkpoint, path, batch_size, steps = *sys.argv[1:3], *map(int, sys.argv[3:])
WARM_UP = 2
loaded = load_checkpoint(checkpoint)
# As in our run, there is no stress to learn.
settings = loaded.config | {"device": "cpu", "is_ddp": False, "is_train_stress": False}
trainer = Trainer.from_config(loaded.build_model(), settings)
frames = random.Random(0).sample(ase.io.read(path, ":"), (WARM_UP + steps) * batch_size)
batches = list(DataLoader(graph_build(frames, settings["cutoff"], y_from_calc=True), batch_size))
trainer.run_one_epoch(batches[:WARM_UP], is_train=True)
start, cpu_start = time.perf_counter(), time.process_time()
trainer.run_one_epoch(batches[WARM_UP:], is_train=True)
seconds = time.perf_counter() - start, time.process_time() - cpu_start
atoms = sum(map(len, frames[WARM_UP * batch_size :]))
print(json.dumps({"seconds": seconds, "atoms": atoms}))
