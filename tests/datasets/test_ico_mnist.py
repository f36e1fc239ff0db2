import gzip
import hashlib
import json
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_gauge import geometry
from pyg_gauge.cli import main
from pyg_gauge.datasets import IcoMNIST, ico_mnist
from pyg_gauge.train import fit, ico_mnist_task


@pytest.fixture
def digits(tmp_path, monkeypatch):
    """Two classes of made-up digits, served from a folder that stands for the download."""
    source = tmp_path / "source"
    source.mkdir()
    labels = np.arange(96, dtype=np.uint8) % 2
    images = np.zeros((96, 28, 28), np.uint8)
    images[:, 4:14, 14:24] = 255
    images[labels == 1, 14:24, 4:14] = 255
    for part in ("train", "t10k"):
        for kind, array in (("images", images), ("labels", labels)):
            name = f"{part}-{kind}-idx{array.ndim}-ubyte"
            content = np.array([2048 + array.ndim, *array.shape], ">u4").tobytes() + array.tobytes()
            (source / f"{name}.gz").write_bytes(gzip.compress(content))
            monkeypatch.setitem(ico_mnist.CHECKSUMS, name, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(ico_mnist, "URL", source.as_uri())
    return source


def test_the_top_right_of_an_image_lands_at_positive_x_and_y(digits):
    data = IcoMNIST(digits)[0]
    assert (data.x.shape, data.y.tolist(), float(data.x.max())) == (
        (2562, 1),
        [0],
        pytest.approx(1),
    )
    assert (data.pos[data.x[:, 0] > 0.9] > -0.03).all()


def test_rotations(digits):
    plain, turned = IcoMNIST(digits), IcoMNIST(digits, rotation="icosahedral")
    expected = geometry.rotate_field(plain[3].x, "scalar", plain.sphere, turned.rotations[3])
    assert_close(turned[3].x, expected, atol=1e-4, rtol=0)
    first, again, test = (
        IcoMNIST(digits, train, "random").rotations for train in (True, True, False)
    )
    assert torch.equal(first, again)
    assert len(torch.cat([first, test]).unique(dim=0)) == 192


def test_a_worker_gets_the_same_digits(digits):
    dataset = IcoMNIST(digits, rotation="random", level=1)
    assert_close(pickle.loads(pickle.dumps(dataset))[5].to_dict(), dataset[5].to_dict())


def test_download_is_checked(digits, tmp_path, monkeypatch):
    assert len(IcoMNIST(tmp_path / "good", level=1)) == 96
    monkeypatch.setitem(ico_mnist.CHECKSUMS, "train-images-idx3-ubyte", "0")
    with pytest.raises(ValueError, match="checksum"):
        IcoMNIST(tmp_path / "bad", level=1)
    assert not (tmp_path / "bad").exists()


def test_unpacked_and_damaged_files(digits):
    packed = digits / "train-labels-idx1-ubyte.gz"
    content = gzip.decompress(packed.read_bytes())
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        IcoMNIST(digits, level=1)
    packed.unlink()
    (digits / "train-labels.idx1-ubyte").write_bytes(content)
    assert IcoMNIST(digits, level=1).labels[:3].tolist() == [0, 1, 0]
    (digits / "train-labels.idx1-ubyte").write_bytes(content[:-1])
    with pytest.raises(ValueError, match="not a whole IDX"):
        IcoMNIST(digits, level=1)


def test_command(digits, tmp_path):
    assert (
        main(["train", "ico-mnist", "--minutes=0.05", f"--root={digits}", f"--out={tmp_path}"]) == 0
    )
    test = json.loads((tmp_path / "metrics.json").read_text())["test"]
    assert test["accuracy"] == test["accuracy_icosahedral"]


def test_the_sphere_network_knows_rotations_that_it_never_saw(digits, tmp_path):
    task = ico_mnist_task(digits, network="sphere", level=3, widths=(4, 4), strides=(1, 2))
    task.learning_rate = 0.02
    assert fit(task, steps=60, out=tmp_path)["test"] == {"accuracy": 100, "accuracy_random": 100}
