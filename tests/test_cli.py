import csv
import io
import json
import subprocess
import sys

import pytest

from pyg_gauge.cli import main
from pyg_gauge.datasets import read_molecules
from pyg_gauge.models import load_model

WATER = """3
{}
O -0.0343605 0.9775396 0.0076016
H 0.0647665 0.0205722 0.0015346
H 0.8717904 1.3007924 0.0006931
"""


def table(capsys):
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


def test_help_loads_no_torch():
    program = "import sys, pyg_gauge.cli as c; c._parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_train_then_predict(qm9, data_root, tmp_path, capsys):
    assert main(["train", "qm9", "--minutes=0.05", f"--root={data_root}", f"--out={tmp_path}"]) == 0
    assert "SchNet 14" in capsys.readouterr().out
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["test"]["mae"] == pytest.approx(metrics["validation"]["mae"], rel=0.2)
    assert metrics["samples_per_second"] > 0
    assert main(["predict", f"--model={tmp_path}", "CCCCCCO"]) == 0
    expected = load_model(tmp_path)(next(read_molecules("CCCCCCO")).data).item()
    assert float(table(capsys)[1][-1]) == pytest.approx(expected, abs=1e-5)


def test_predict_keeps_rows_in_place_and_names_as_text(tmp_path, capsys):
    path = tmp_path / "frames.xyz"
    path.write_text(
        WATER.format("@SUM(1,2)") + WATER.format("").replace("O", "S") + WATER.format("c")
    )
    assert main(["predict", str(path), "missing.sdf", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"]) == 1
    header, first, sulfur, third, missing, caffeine = table(capsys)
    assert header[-1] == "U0 (eV)"
    assert first[2] == "'@SUM(1,2)"
    assert float(first[-1]) == float(third[-1]) == pytest.approx(-2079.08, abs=0.5)
    assert "Unknown element S" in sulfur[3]
    assert "No such file" in missing[3]
    assert sulfur[-1] == missing[-1] == ""
    assert "larger than anything in QM9" in caffeine[3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "qm9", "--target=U1"], "no target 'U1'"),
        (["predict", "--model=nowhere", "C"], "no saved model"),
    ],
)
def test_errors_are_one_line(arguments, message, capsys):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
