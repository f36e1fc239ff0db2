"""Time an imported potential through ASE, with atoms that move, and with stress for crystals.

    python benchmarks/potentials.py MODEL --peer PYTHON [PYTHON ...]
    python benchmarks/potentials.py MODEL --cold --scaling Si:1000 Si:10000 Si:100000

PYTHON is that of an environment with sevenn, nequix, nequip, mace-torch or symmetrix-xl. Each
calculator has its own process, held to as many cores as it has threads, and they take turns.
It needs Linux.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from measure import describe_machine, print_header, print_row
from potentials_worker import structure

THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
# Calls before the clock starts, in which TorchScript optimises and our replay is recorded.
WARM_UP_SECONDS, WARM_UP_STEPS = 4, 12
SAFE_SHARE_OF_MEMORY = 0.8


@contextmanager
def worker(options, threads, python=None, **environment):
    """A function that calls a method of a new worker: a peer's, or ours without a ``python``."""
    script, side = Path(__file__).with_name("potentials_worker.py"), "peer" if python else "ours"
    head = [options.head] if options.head else []
    cores = sorted(os.sched_getaffinity(0))[:threads]
    if len(cores) < threads:
        sys.exit(f"There are only {len(cores)} cores for {threads} threads")
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [python or sys.executable, script, side, options.model, *head],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | environment,
            preexec_fn=partial(os.sched_setaffinity, 0, cores),
        ) as process,
    ):

        def call(*request):
            with suppress(BrokenPipeError):  # its log says more
                os.write(process.stdin.fileno(), f"{json.dumps(request)}\n".encode())
            if not (reply := process.stdout.readline()):
                log.seek(0)
                sys.exit(f"{python or 'Ours'} failed at {request}:\n{log.read()[-3000:]}")
            return json.loads(reply)

        yield call


class Peer:
    """A worker that is not given more atoms than its memory so far says that it can take."""

    def __init__(self, call):
        self.call, self.name = call, call("name")
        self.idle_bytes, self.most_atoms = call("peak_bytes"), 0

    def fits(self, atoms):
        used = self.call("peak_bytes") - self.idle_bytes
        needed = used * atoms / self.most_atoms if self.most_atoms >= 100 else 0
        if needed - used > SAFE_SHARE_OF_MEMORY * psutil.virtual_memory().available:
            return False
        self.most_atoms = max(self.most_atoms, atoms)
        return True


def time_in_turns(calls, name, options):
    """For each worker, its forces at the first step and its median time in ms."""
    forces = []
    for call in calls:
        first = call("start", name)
        forces.append(np.array(first["forces"]))
        if first["seconds"] < options.slow:
            call("run", WARM_UP_SECONDS, WARM_UP_STEPS)
    rounds = [[call("run", options.seconds) for call in calls] for _ in range(options.rounds)]
    return forces, [1000 * statistics.median(each) for each in zip(*rounds, strict=True)]


def compare(options):
    titles = "Peer", "Peer, ms", "Ours, ms", "Ratio", "Largest force difference, eV/Å"
    print_header("Structure", "Atoms", "Threads", *titles)
    for threads in options.threads:
        with ExitStack() as stack:
            pythons = None, *options.peer
            ours, *calls = (stack.enter_context(worker(options, threads, each)) for each in pythons)
            peers = list(map(Peer, calls))
            for name in options.structures:
                atoms = len(structure(name))
                row = partial(print_row, name.partition(":")[0], f"{atoms:,}", threads)
                able = [peer for peer in peers if peer.fits(atoms)]
                forces, times = time_in_turns([ours, *(each.call for each in able)], name, options)
                for n, peer in enumerate(able, 1):
                    difference = f"{np.abs(forces[n] - forces[0]).max():.0e}"
                    row(peer.name, times[n], times[0], times[n] / times[0], difference)
                for peer in (each for each in peers if each not in able):
                    row(peer.name, "too large for memory", times[0], "", "")


def cold_start(options):
    print_header("Kernel cache", "Threads", "Start and load, s", "First force call, s")
    threads = max(options.threads)
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            start = time.perf_counter()
            with worker(options, threads, PYG_GAUGE_CACHE=cache) as ours:
                ours("name")
                loaded = time.perf_counter() - start
                print_row(state, threads, loaded, ours("start", "Si:216")["seconds"])


def scaling(options):
    print_header("Atoms", "Threads", "Seconds", "µs an atom", "Peak of the whole process, MB")
    threads = max(options.threads)
    for name in options.scaling:
        with worker(options, threads) as ours:
            _, (milliseconds,) = time_in_turns([ours], name, options)
            atoms, peak = len(structure(name)), ours("peak_bytes") / 1e6
            print_row(f"{atoms:,}", threads, milliseconds / 1000, 1000 * milliseconds / atoms, peak)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--head")
    add("--peer", nargs="+", default=[], metavar="PYTHON")
    structures = ["ethanol", "Si:216", "Si:2000"]
    add("--structures", nargs="+", default=structures, help="ethanol, Si:N or SrTiO3:N, rising")
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.5, help="the least time of a turn")
    add("--slow", type=float, default=10, help="a first call this long is all of the warm-up")
    add("--cold", action="store_true", help="time our first call, with an empty kernel cache")
    add("--scaling", nargs="+", default=[], metavar="STRUCTURE", help="time ours alone on these")
    options = parser.parse_args()
    if not (options.peer or options.cold or options.scaling):
        parser.error("give --peer, --cold or --scaling")
    print(f"{Path(options.model).name} on {describe_machine()}")
    if options.peer:
        compare(options)
    if options.cold:
        cold_start(options)
    if options.scaling:
        scaling(options)
