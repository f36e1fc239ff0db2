"""Write small SevenNet checkpoints with random weights. Run it with sevenn's Python."""

import copy
import zipfile
from pathlib import Path

import sevenn
import torch
from sevenn import util
from sevenn._const import DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG
from sevenn.model_build import build_E3_equivariant_model

ELEMENTS = ["Si", "H", "O", "C", "Cu", "Sr", "Ti"]
COMMON = {
    "version": sevenn.__version__,
    "weight_nn_hidden_neurons": [5, 4],
    "conv_denominator": 6.0,
    "shift": [-1.0 - n for n in range(len(ELEMENTS))],
    "scale": 0.8,
}
MODELS = {
    # sevenn's defaults: both parities, and weights for each element.
    "sevennet": {"channel": 2, "readout_as_fcn": True, "readout_fcn_activation": "ssp"},
    # The shape of SevenNet-0 and MF-0, from a release whose paths were not sorted.
    "sevennet-fidelities": {
        "version": "0.9.4",
        "is_parity": False,
        "lmax": 2,
        "irreps_manual": ["4x0e", "4x0e+3x1e+2x2e", "4x0e+3x1e+2x2e", "4x0e"],
        "cutoff_function": {"cutoff_function_name": "XPLOR", "cutoff_on": 3.9},
        "self_connection_type": "linear",
        "use_bias_in_linear": True,
        "use_modality": True,
        "_modal_map": {"R2SCAN": 0, "PBE": 1},
        "_number_of_modalities": 2,
        "use_modal_node_embedding": True,
        "use_modal_self_inter_intro": True,
        "use_modal_self_inter_outro": True,
        "use_modal_output_block": True,
        "use_modal_wise_shift": True,
        "use_modal_wise_scale": False,
        "shift": {"R2SCAN": -3.0, "PBE": -2.0},
    },
}

for name, options in MODELS.items():
    torch.manual_seed(0)
    config = DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG | util.chemical_species_preprocess(ELEMENTS)
    config |= COMMON | options
    state = build_E3_equivariant_model(copy.deepcopy(config)).state_dict()
    for key, tensor in state.items():
        if key.endswith((".bias", ".coeffs")):
            tensor += 0.1 * torch.randn_like(tensor)
        if key.endswith(("_w3j_1_2_2", "_w3j_2_1_2", "_w3j_2_2_1")):
            tensor.copy_(-tensor.clone())  # as e3nn 0.4.4 has them
    path = Path(__file__).with_name(f"{name}.pth")
    torch.save({"config": config, "model_state_dict": state}, path)
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for each in members.items():
            archive.writestr(*each)
