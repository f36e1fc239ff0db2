import csv
import io

import pytest
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from pyg_gauge.cli import main
from pyg_gauge.models import load_pretrained


def predicted(capsys, *arguments):
    assert main(["predict", *arguments]) == 0
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:]


@pytest.mark.parametrize(("target", "decimals"), [("U0", 2), ("mu", 1)])
def test_a_smiles_is_right_to_its_stated_error(qm9, target, decimals, capsys):
    model, ethanol = f"qm9-{target}", qm9[qm9.smiles.index("CCO")]
    ((*_, note, value),) = predicted(capsys, f"--model={model}", "--device=cpu", "CCO")
    error = load_pretrained(f"{model}-rdkit").info["mean_errors"]["generated"]
    assert f"mean error {error:.2g}" in note
    assert "from SMILES" in note
    assert len(value.partition(".")[2]) == decimals
    assert float(value) == pytest.approx(
        float(ethanol.y[0, qm9.target_index(target)]), abs=2 * error
    )


def test_each_kind_of_input_gets_its_own_error(tmp_path, capsys):
    molecule = Chem.AddHs(Chem.MolFromSmiles("CCO"))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    blocks = Chem.MolToMolBlock(molecule), Chem.MolToMolBlock(Chem.RemoveHs(molecule))
    (tmp_path / "a.sdf").write_text("".join(block + "$$$$\n" for block in blocks))
    whole, skeleton = (row[3] for row in predicted(capsys, str(tmp_path / "a.sdf")))
    assert "0.0072 eV on QM9's test molecules with DFT geometries" in whole
    assert "with a force field's" in whole
    assert "with hydrogens added" in skeleton


def test_an_unusable_device_is_named(capsys):
    assert main(["predict", "--device=cuda:99", "C"]) == 1
    assert "Cannot use the device 'cuda:99'" in capsys.readouterr().err
