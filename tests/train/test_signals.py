import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from line_task import at_call, line_task, terminate

from pyg_gauge import cli
from pyg_gauge.train import _clock, fit, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")


@pytest.fixture(autouse=True)
def default_handlers():
    """A shell ignores some signals in what it runs in the background."""
    before = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("name", "place", "call", "steps"),
    [
        ("SIGTERM", "step", 1, 1),
        ("SIGINT", "step", 5, 5),
        ("SIGHUP", "step", 20, 20),
        ("SIGUSR1", "validation", 2, 1),
        ("SIGTERM", "validation", 4, 1),  # its last batch
        ("SIGTERM", "validation", 30, 20),
        ("SIGTERM", "test", 1, 20),
    ],
)
def test_a_signal_saves_and_exits(tmp_path, capsys, name, place, call, steps):
    (task, before), number = line_task(), getattr(signal, name)
    split = {"validation": task.valid, "test": task.tests[""]}.get(place)
    owner, function = (task, "loss") if split is None else (split, "collate")
    sending = at_call(call, getattr(owner, function), lambda: signal.raise_signal(number))
    setattr(owner, function, sending)
    with pytest.raises(SystemExit) as stop:
        fit(task, out=tmp_path / "run", steps=20)
    assert stop.value.code == 128 + number
    assert f"Stopped by {name}. Repeat the command" in capsys.readouterr().err
    assert signal.getsignal(number) == signal.SIG_DFL
    assert torch.load(tmp_path / "run/last.ckpt")["progress"]["steps"] == len(before) == steps

    (task, after), (whole, unbroken) = line_task(), line_task()
    results = fit(task, out=tmp_path / "run", steps=20)
    expected = fit(whole, out=tmp_path / "whole", steps=20)
    assert before + after == unbroken
    for found in (results, expected):
        found["curve"] = [(point["steps"], point["mae"]) for point in found["history"]]
    assert (results["test"], results["curve"]) == (expected["test"], expected["curve"])


def test_a_signal_while_saving_is_not_lost(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "_save", at_call(1, run._save, terminate))
    with pytest.raises(SystemExit, match="143"):
        fit(line_task()[0], out=tmp_path, steps=2)
    assert "had finished" in capsys.readouterr().err
    assert (tmp_path / "metrics.json").exists()


def test_nohup_is_respected(tmp_path):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    task, _ = line_task()
    task.loss = at_call(1, task.loss, lambda: signal.raise_signal(signal.SIGHUP))
    assert fit(task, out=tmp_path, steps=3)["steps"] == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_stops_while_it_reads(monkeypatch, capsys, number):
    def read(options):
        try:
            signal.raise_signal(number)
        except BaseException as error:
            raise ImportError("as an extension module reports it") from error

    monkeypatch.setattr("pyg_gauge.commands.train._train_meshes", read)
    assert cli.main(["train", "meshes", "shapes"]) == 128 + number
    assert capsys.readouterr().err == f"Stopped by {number.name}.\n"


def test_a_pause_is_not_counted(tmp_path, monkeypatch):
    """On a clock that jumps by an hour: once while idle, and once while computing."""
    wall, cpu = [], []
    clocks = SimpleNamespace(
        monotonic=lambda: time.monotonic() + sum(wall),
        process_time=lambda: time.process_time() + sum(cpu),
    )
    monkeypatch.setattr(_clock, "time", clocks)

    def compute():
        cpu.append(3600)
        wall.append(3600)

    task, _ = line_task()
    task.loss = at_call(3, at_call(6, task.loss, compute), lambda: wall.append(3600))
    results = fit(task, 30, tmp_path)
    assert results["steps"] == 6
    assert results["samples_per_second"] == pytest.approx(5 * 8 / 3600, rel=0.1)


def test_the_clock_tells_a_stopped_process_from_a_waiting_one():
    # The clock's file alone, which spares the import of torch
    program = f"""
import os, runpy, signal, time
clock = runpy.run_path({_clock.__file__!r})["Clock"]()
os.kill(os.getpid(), signal.SIGSTOP)
print(*clock.lap())
time.sleep(1)
print(*clock.lap())
"""
    child = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)
    os.waitpid(child.pid, os.WUNTRACED)
    time.sleep(1)
    child.send_signal(signal.SIGCONT)
    _, paused, waited, paused_in_wait = map(float, child.communicate()[0].split())
    assert paused > 0.9
    assert waited >= 1 > paused_in_wait
