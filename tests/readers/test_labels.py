import numpy as np
import pytest
import torch

from pyg_gauge.readers.labels import Classes, is_missing, to_numbers


@pytest.mark.parametrize(
    "value", [None, "", " NaN ", "NA", "#N/A", "#DIV/0!", "null", np.float32("nan")]
)
def test_missing_is_the_same_for_numbers_and_classes(value):
    assert is_missing(value)
    assert np.isnan(to_numbers(value)).all()
    assert Classes().number(value) is None


def test_numbers():
    assert to_numbers(" 1 −2e-1 ").tolist() == [1, -0.2]
    assert to_numbers(np.eye(2)).tolist() == [1, 0, 0, 1]
    for value, message in [("salt", "no number"), ("1,5", "point"), ("-inf", "infinite")]:
        with pytest.raises(ValueError, match=message):
            to_numbers(value)


def test_spellings_of_a_class():
    classes = Classes()
    values = ["1", "1.00", 1.0, torch.tensor([1]), "1.0e+00", "Head", " head", "-0", "0.0", "1_2"]
    assert [classes.number(value) for value in values] == [0, 0, 0, 0, 0, 1, 1, 2, 2, 3]
    assert classes.names == ["1", "Head", "0", "1_2"]
    assert Classes(classes.names).number("HEAD") == 1
    assert classes.number("\u00e9") == classes.number("e\u0301")


def test_a_real_number_is_no_class():
    with pytest.raises(ValueError, match="real number"):
        Classes().number("0.37")
