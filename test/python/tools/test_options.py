"""Mistakes on the command line are refused, and damage no file."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from commands import ToolError, run

pytestmark = pytest.mark.quick

MODEL = """func.func @main(
    %a: tensor<2xf32> {dist.name = "a", dist.role = "parameter"},
    %b: tensor<2xf32> {dist.name = "b", dist.role = "parameter"},
    %x: tensor<2xf32> {dist.name = "x"}) -> (tensor<f32> {dist.name = "loss"}) {
  %0 = nn.add %a, %b : tensor<2xf32>
  %1 = nn.mul %0, %x : tensor<2xf32>
  %2 = nn.reduce sum %1 over [0] : tensor<2xf32> -> tensor<f32>
  return %2 : tensor<f32>
}"""
TRAIN = "dist-run model --plan plan"


def command(line):
    return run(*(word.replace("EMPTY", "") for word in line.split()))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").write_text(MODEL)
    (tmp_path / "misspelled").write_text(MODEL.replace("dist.role", "nn.role"))
    (tmp_path / "plan").write_text(json.dumps({"mesh": {}, "optimizer": {"type": "adam"}}))
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    tensors = {name: torch.ones(2) for name in "abx"}
    (tmp_path / "hub").mkdir()
    save_file(tensors, "hub/model.safetensors")
    save_file(tensors, "tensors")
    torch.save(tensors, "pickled")
    command(f"{TRAIN} --save saved")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --save EMPTY", "--save: its value is empty"),
        ("dist-compile model --plan EMPTY -o bundle", "--plan: its value is empty"),
        ("dist-estimate model --shape x:4", r'makes "x" \[4\], but the program fixes it at \[2\]'),
        ("dist-compile model --shape y:2 -o bundle", '"y", which the program lacks'),
        ("dist-run model --shape x:2 --shape x:2", '"x" twice'),
        ("dist-estimate model --plan plan -o ./model", "-o would replace the file of MODEL"),
        (f"{TRAIN} --inputs tensors --report tensors", "would replace the file of --inputs"),
        (f"{TRAIN} --outputs same --trace same", "would replace the file of --outputs"),
        ("dist-export saved -o saved/index.json", "would replace the file of the checkpoint"),
        ("dist-run model --resume saved --save saved --steps 2", "has an optimizer's state"),
        (f"{TRAIN} --resume hub --save hub", "Hugging Face's weights by --inputs"),
        (f"{TRAIN} --resume new --save new --weights-only", "no such checkpoint folder"),
        (f"{TRAIN} --inputs saved", "it is a checkpoint"),
        (f"{TRAIN} --inputs pointer", "git lfs pull"),
        (f"{TRAIN} --inputs pickled", "it is a zip archive"),
        ("dist-run misspelled", '"nn.role" is not an attribute for here'),
    ],
)
def test_a_slip(line, message, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(ToolError, match=message):
        command(line)
    assert contents() == before


def test_a_bundle_is_not_compiled_again():
    command("dist-compile model -o bundle")
    with pytest.raises(ToolError, match="this is a bundle"):
        command("dist-estimate bundle")


def test_two_spellings_of_a_folder_are_one():
    assert "no checkpoint yet" in command(f"{TRAIN} --resume ./new/ --save new")


def test_a_leading_zero_is_decimal():
    assert "step 10/10" in command(f"{TRAIN} --steps 010")


def test_a_finished_run_is_still_saved_elsewhere():
    assert "no step is left" in command(f"{TRAIN} --resume saved --save other")
    output = command(f"{TRAIN} --resume other --steps 2")
    assert "resumed after step 1" in output
    assert "the batch is random" in output


def test_a_group_with_an_empty_list_trains_nothing(tmp_path):
    optimizer = {"type": "sgd", "lr": 0.5, "groups": [{"params": "a"}, {"params": [], "lr": 1}]}
    (tmp_path / "plan").write_text(json.dumps({"mesh": {}, "optimizer": optimizer}))
    command(f"{TRAIN} --inputs tensors --save after")
    command("dist-export after -o weights")
    weights = {name: tensor.tolist() for name, tensor in load_file("weights").items()}
    assert weights == {"a": [0.5, 0.5], "b": [1, 1]}
