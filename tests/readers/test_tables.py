import openpyxl
import pytest

from pyg_gauge.datasets import AtomsDataset, read_molecules

TABLE = "smiles,y,odour\nC,1.5,fruité\nO,-0.25,âcre\n"


def assert_table(path):
    dataset = AtomsDataset(path, targets="y", classes="odour")
    assert [(d.z[0].item(), *d.y[0].tolist()) for d in dataset] == [(6, 1.5, 0), (8, -0.25, 1)]
    assert (dataset.labels.classes, dataset.skipped) == ({"odour": ["fruité", "âcre"]}, [])


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", TABLE, "cp1252"),
        ("a.txt", TABLE.replace(",", "\t"), "utf-16"),
        ("a.csv", TABLE.replace(",", ";").replace(".", ","), "utf-8"),
        ("a.tsv", TABLE.replace(",", "\t").replace(".", ","), "utf-8"),
        ("a.csv", TABLE.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'), "utf-8"),
        ("a.csv", 'Some SMILES; "plate 3\n\n' + TABLE.replace("smiles", "smi"), "utf-8"),
        ("a.csv", "Plate 3,,\n" + TABLE.replace("smiles", '"Canonical SMILES"'), "utf-8"),
        ("a.csv", TABLE.replace("\n", ",,\n") + ",,,,\n", "utf-8"),
    ],
)
def test_tables_as_users_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding)
    assert_table(tmp_path / name)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Plate 3"],
        [],
        ["SMILES", "y", "odour"],
        ["C", 1.5, "fruité"],
        ["O", -0.25, "âcre"],
    ]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert_table(tmp_path / "a.xlsx")


def test_a_stray_quote_swallows_no_row(tmp_path):
    (tmp_path / "a.csv").write_text('name,smiles\n"a,C\n"b,O\nc,N\n')
    with pytest.raises(ValueError, match="quote"):
        list(read_molecules(tmp_path / "a.csv"))
