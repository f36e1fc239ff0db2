import pytest
import torch
from small_tasks import write_bipyramid

from pyg_gauge.train import evaluate, meshes_task


def labelled_vertices(folder, labels):
    for split in ("train", "val", "test"):
        for n, lines in enumerate(labels):
            write_bipyramid(folder / split / f"{n}.obj", 1 + n)
            (folder / split / f"{n}.txt").write_text("".join(f"{line}\n" for line in lines))
    return folder


def test_vertices_without_a_label_do_not_count(tmp_path):
    labels = [[0] * 6 + [1] * 2 + ["nan"] * 3, ["nan"] * 11]
    task = meshes_task(labelled_vertices(tmp_path, labels), widths=(1, 1))
    assert any("no label" in line for line in task.remarks)
    batch = task.valid.collate(torch.arange(2))
    scores, y = task.model.eval()(batch)[:8], batch.y[:8]
    assert evaluate(task, task.valid) == pytest.approx(
        {
            "loss": torch.nn.functional.cross_entropy(scores, y).item(),
            "accuracy": 100 * (scores.argmax(dim=1) == y).sum().item() / 8,
        }
    )
    unlabelled = task.train.collate(torch.tensor([1]))
    assert task.loss(task.model(unlabelled), unlabelled) == 0
    assert not len(task.metrics(task.model(unlabelled), unlabelled)["loss"])


def test_real_numbers_are_no_classes(tmp_path):
    folder = labelled_vertices(tmp_path, [[n / 7 for n in range(11)]])
    with pytest.raises(ValueError, match="real number"):
        meshes_task(folder)
