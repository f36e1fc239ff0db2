"""Write NequIP's checkpoints and packages, with its own commands. Run it with nequip's Python.

    python make_nequip.py FOLDER [NAME ...]

The names are those of ``MODELS``. Each model takes a few large steps on copper and oxygen.
"""

import runpy
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import ase.build
import ase.io
import torch
import yaml
from ase.calculators.emt import EMT

ELEMENTS = ["Si", "H", "O", "C", "Cu", "Sr", "Ti"]
ZBL = {"_target_": "nequip.nn.pair_potential.ZBL", "units": "metal", "chemical_species": ELEMENTS}
PRESET = {"_target_": "nequip.model.PresetNequIPGNNModel", "r_max": 6.0, "pair_potential": ZBL}
MODELS = {
    "nequip": {
        "num_layers": 3,
        "l_max": 2,
        "num_features": [3, 2, 2],
        "type_embed_num_features": 2,
        "radial_mlp_width": 5,
        "bessel_trainable": True,
        "readout_mlp_hidden_layers_depth": 1,
        "per_edge_type_cutoff": {"H": 3.0, "O": {"H": 3.5, "Ti": 3.8}},
        "avg_num_neighbors": {name: 9.0 + n for n, name in enumerate(ELEMENTS)},
        "pair_potential": ZBL,
    },
    "tutorial": {"num_layers": 4, "l_max": 1, "num_features": 32, "radial_mlp_depth": 2},
    "resnet": {
        "parity": False,
        "convnet_resnet": True,
        "learnable_shift": True,
        "convnet_nonlinearity_scalars": {"e": "ssp", "o": "tanh"},
    },
    **{size: PRESET | {"preset": size} for size in ("S", "M", "L")},
}


def run(module, *arguments):
    sys.argv = [module, *map(str, arguments)]
    runpy.run_module(module, run_name="__main__")


def configuration(model, work):
    common = {
        "_target_": "nequip.model.NequIPGNNModel",
        "seed": 1,
        "model_dtype": "float32",
        "type_names": ELEMENTS,
        "r_max": 4.5,
        "avg_num_neighbors": 30.0,
        "per_type_energy_scales": {name: 1 + n / 9 for n, name in enumerate(ELEMENTS)},
        "per_type_energy_shifts": {name: -1.0 - n for n, name in enumerate(ELEMENTS)},
    }
    transforms = "nequip.data.transforms"
    return {
        "run": ["train"],
        "data": {
            "_target_": "nequip.data.datamodule.ASEDataModule",
            "seed": 1,
            "train_file_path": "frames.xyz",
            "val_file_path": "frames.xyz",
            "transforms": [
                {
                    "_target_": f"{transforms}.ChemicalSpeciesToAtomTypeMapper",
                    "model_type_names": ELEMENTS,
                },
                {"_target_": f"{transforms}.NeighborListTransform", "r_max": 4.5},
            ],
            "train_dataloader": {"_target_": "torch.utils.data.DataLoader", "batch_size": 1},
            "val_dataloader": {"_target_": "torch.utils.data.DataLoader", "batch_size": 1},
        },
        "trainer": {
            "_target_": "lightning.Trainer",
            "max_epochs": 1,
            "logger": False,
            "enable_progress_bar": False,
            "callbacks": [
                {
                    "_target_": "lightning.pytorch.callbacks.ModelCheckpoint",
                    "dirpath": work,
                    "save_last": True,
                }
            ],
        },
        "training_module": {
            "_target_": "nequip.train.EMALightningModule",
            "loss": {"_target_": "nequip.train.EnergyForceLoss"},
            "val_metrics": {"_target_": "nequip.train.EnergyForceMetrics"},
            "optimizer": {"_target_": "torch.optim.Adam", "lr": 0.02},
            "model": common | model,
        },
    }


def make(name, folder):
    frames = [ase.build.bulk("Cu", cubic=True) for _ in range(3)]
    for seed, atoms in enumerate(frames):
        atoms.symbols[0] = "O"
        atoms.rattle(0.1, seed)
        atoms.calc = EMT()
        atoms.get_forces()
    ase.io.write("frames.xyz", frames)
    Path("config.yaml").write_text(yaml.dump(configuration(MODELS[name], name)))
    run("nequip.scripts.train", "-cp", Path.cwd(), "-cn", "config.yaml")
    run("nequip.scripts.package", "build", f"{name}/last.ckpt", folder / f"{name}.nequip.zip")
    if name == "nequip":  # the tests' copy goes without nequip's source code
        compress(folder / "nequip.nequip.zip", folder / "nequip.nequip.zip")
    checkpoint = torch.load(f"{name}/last.ckpt", weights_only=False)
    torch.save(checkpoint | {"optimizer_states": [], "callbacks": {}}, "small.ckpt")
    compress("small.ckpt", folder / f"{name}.ckpt")


def compress(source, path):
    with zipfile.ZipFile(source) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            if not name.endswith((".py", "compile_model.pkl")):
                archive.writestr(name, content)


if __name__ == "__main__":
    destination, names = Path(sys.argv[1]).resolve(), sys.argv[2:] or ["nequip"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for each in names:
            make(each, destination)
