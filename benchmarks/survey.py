"""Every part through its public interface, on inputs that nothing was tuned on, beside a peer.

A cell is the peer's time over ours. Some rows need vesin, torch-cluster or potpourri3d.
"""

import argparse
import re

import torch
from measure import describe_machine, milliseconds, print_header, print_row
from surveys import commands, data, layers, networks
from surveys.inputs import SETTINGS, SIZES

TABLES = {
    "convolutions": (layers.convolutions, SETTINGS),
    "nodes": (layers.on_nodes, SETTINGS),
    "others": (layers.others, SETTINGS),
    "models": (networks.cases, SIZES),
    "transforms": (data.transforms, SIZES),
    "files": (data.files, SIZES),
}


def survey(cases, settings, pattern):
    threads, rows = torch.get_num_threads(), {}
    for setting in settings.values():
        torch.set_num_threads(setting.threads or threads)
        torch.set_default_dtype(setting.dtype)
        for name, peer, make_steps in cases(setting):
            if re.search(pattern, name):
                theirs, ours = milliseconds(*make_steps(), seconds=0.2, rounds=2, warm_up=1)
                rows.setdefault((name, peer), []).append(theirs / ours)
    torch.set_num_threads(threads)
    torch.set_default_dtype(torch.float32)
    if rows:
        print_header("Ours", "Peer", *settings)
    for names, ratios in rows.items():
        print_row(*names, *(float(f"{ratio:.2g}") for ratio in ratios))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TABLES, "commands"])
    parser.add_argument("--rows", default="", help="a regular expression for the first column")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(describe_machine())
    for table in options.only or [*TABLES, "commands"]:
        if table == "commands":
            commands.report()
        else:
            survey(*TABLES[table], options.rows)
