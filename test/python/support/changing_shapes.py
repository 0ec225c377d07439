"""Compiles a family's model once, and draws batches of other shapes for the bundle."""

import json
import re

import torch
from safetensors.torch import save_file

import distopt
from commands import run
from models import token_batches

LONGEST = 16  # The small GPT-2 has no more positions.


def compile_for_any_shape(family, plan, length, folder, target="cpu"):
    torch.manual_seed(0)
    batch = token_batches(24, sequence=length)[0]
    distopt.export(family.build(), batch, folder / "model.mlir", dynamic_shapes=True)
    (folder / "plan.json").write_text(json.dumps(plan))
    options = ["--plan", folder / "plan.json", "--target", target, "-o", folder / "bundle"]
    run("dist-compile", folder / "model.mlir", *options)
    return folder / "bundle"


def draw_inputs(rng, family, bundle, folder):
    """Yields files of weights and a batch. The first has so few rows that some ranks get none."""
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert manifest["whyStatic"] == ""
    (ids,) = (each for each in manifest["tensors"] if each["name"] == "input_ids")
    rows_unit, length_unit = map(unit_of, ids["layout"]["dims"])
    torch.manual_seed(0)
    weights = {name: weight.detach() for name, weight in family.build().named_parameters()}
    for rows in (2, rng.randrange(3, 12), rng.randrange(25, 32)):
        length = rng.randrange(3, LONGEST + 1)
        shape = (max(rows // rows_unit, 1) * rows_unit, max(length // length_unit, 1) * length_unit)
        print(shape)
        save_file(weights | token_batches(shape[0], sequence=shape[1])[0], folder / "inputs")
        yield folder / "inputs"


def unit_of(factors):
    """Returns the number of which a dim must be a multiple. The dim must have a formula."""
    unit, formulas = 1, 0
    for factor in factors:
        multiple, symbol = re.fullmatch(r"(\d*)(?: \* )?(.*)", str(factor["size"])).groups()
        unit, formulas = unit * int(multiple or 1), formulas + bool(symbol)
    assert formulas == 1
    return unit
