"""Migrations of what earlier releases stored: run configs, model files and checkpoints."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

lazy import torch

from ndam_lightning.errors import InputError

CHECKPOINT_FORMAT = 3
_STORED_WEIGHT_NAMES = {
    "encoder.embeddings.weight": "embeddings",
    "encoder.projection": "projection",
    "encoder.projection_bias": "projection_bias",
    "encoder.domain_biases": "domain_biases",
    "encoder.layers": "layers",
    "output_layer.vectors.weight": "output_weight",
    "output_layer.bias": "output_bias",
    "output_layer.tie": "tie",
    "output_layer.slots": "slots",
}
_RENAMED_HYPERPARAMETERS = {
    "inputs": "input_vocabulary_size",
    "outputs": "output_vocabulary_size",
    "domains": "domain_count",
}
# For each setting that a stored config may lack, the value that gives the behaviour from before it existed.
_VALUES_OF_MISSING_KEYS: dict[str, dict[str, Any]] = {
    "data": {"clitics": False, "monolingual": False, "remove_leaks": False, "test_pairs": 0, "tokenizer_version": 1},
    "translation": {"transliterate": False},
}


def migrate_config(values: dict[str, Any]) -> dict[str, Any]:
    """Return the stored config `values` with the settings that its release did not have."""
    return values | {group: added | values.get(group, {}) for group, added in _VALUES_OF_MISSING_KEYS.items()}


def migrate_precision(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` for further training. Up to release 0.2, `trainer.precision=null` meant float32 on any CPU."""
    trainer = values.get("trainer", {})
    if "remove_leaks" in values["data"] or trainer.get("precision"):
        return values
    if trainer.get("accelerator") != "cpu" and torch.cuda.is_available():
        return values
    return values | {"trainer": trainer | {"precision": "32-true"}}


def migrate_model_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `model.json` of any format with the keys of the latest one."""
    header = {"soul": None, "members": None, "encoder": None} | header
    return {"output": "soul" if header["soul"] else "softmax"} | header


def migrate_tokenizers(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `text.json` of any format as format 3, which states each side's tokenizer version."""
    if saved["format"] < 3 and ("stems" in saved["source"]) != (saved["format"] == 2):
        raise ValueError("format 2 requires `stems`, and format 1 has none")
    return {"format": 3} | {side: {"version": 1} | saved[side] for side in ("source", "target")}


def to_stored_names[Value](weights: Mapping[str, Value]) -> dict[str, Value]:
    """Rename the keys of a network's `state_dict` to those of `weights.safetensors`."""
    return {_rename_weight(name, _STORED_WEIGHT_NAMES): value for name, value in weights.items()}


def from_stored_names[Value](weights: Mapping[str, Value]) -> dict[str, Value]:
    """Invert `to_stored_names`."""
    attribute_names = {stored: attribute for attribute, stored in _STORED_WEIGHT_NAMES.items()}
    return {_rename_weight(name, attribute_names): value for name, value in weights.items()}


def migrate_hyperparameters(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments of `NDAMModule` from a checkpoint of any format."""
    return {_RENAMED_HYPERPARAMETERS.get(name, name): value for name, value in saved.items()}


def migrate_checkpoint(
    checkpoint: dict[str, Any], weight_names: Collection[str], parameter_names: Sequence[str]
) -> None:
    """Convert a checkpoint of format 1 or 2 in place.

    `weight_names` are the keys of the network's `state_dict`, and `parameter_names` are in the optimizer's order.
    """
    if checkpoint.get("format", CHECKPOINT_FORMAT) > CHECKPOINT_FORMAT:
        raise InputError(f"the checkpoint has format {checkpoint['format']}; upgrade ndam-lightning to open it")
    if "format" in checkpoint:
        return
    weights: dict[str, Any] = {}
    buffers = {}
    for name, value in checkpoint["state_dict"].items():
        if name.startswith("network."):
            weights |= from_stored_names({name.removeprefix("network."): value})
        # The noise distribution was stored for every output layer, even those that do not use it.
        elif (name := f"output_layer.{name.removeprefix('sampler.')}") in weight_names:
            buffers[name] = value
    checkpoint["state_dict"] = {f"network.{name}": value for name, value in (weights | buffers).items()}
    if (best := checkpoint.get("callbacks", {}).get("KeepBest")) is not None:
        # The output biases of the best weights were stored with log Z already subtracted.
        best |= {"log_z": 0.0, "weights": best["weights"] and from_stored_names(best["weights"]) | buffers}
    # The optimizer had the trainable parameters in the order of `state_dict`, with the two tables last.
    tables = ("encoder.embeddings.weight", "output_layer.vectors.weight")
    stored_order = sorted((name for name in weights if name in parameter_names), key=lambda name: name in tables)
    for optimizer in checkpoint.get("optimizer_states", []):
        states = optimizer["state"].items()
        optimizer["state"] = {parameter_names.index(stored_order[index]): state for index, state in states}
    checkpoint["format"] = CHECKPOINT_FORMAT


def _rename_weight(name: str, new_names: Mapping[str, str]) -> str:
    """Replace a leading part of `name`, or of its remainder after a mixture's `networks.<index>.`."""
    member, rest = re.findall(r"(networks\.\d+\.)?(.+)", name)[0]
    for old, new in new_names.items():
        if f"{rest}.".startswith(f"{old}."):
            return f"{member}{new}{rest.removeprefix(old)}"
    return name
