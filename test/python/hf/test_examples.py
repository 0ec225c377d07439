"""The examples for Hugging Face's models and trainers."""

import csv
import itertools
import json
import re
import runpy
import sys

import datasets
import peft
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from commands import ROOT
from reference import assert_same_training

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def run_script(script, *arguments):
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")

    return run_script


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "dtype": "float32"}
    config = AutoConfig.from_pretrained(MODEL, **sizes, **heads)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["trainer.py", "sft.py"])
def test_the_changed_line_changes_no_result(name, run, small, tmp_path):
    """The original script runs on one device, with the rows of both replicas."""
    data, lines = tmp_path / "data", (ROOT / "LICENSE").read_text().strip().splitlines()[:40]
    pairs = (
        json.dumps({"prompt": a + "\n", "completion": b}) for a, b in itertools.pairwise(lines)
    )
    pairs = (pair for pair in pairs if '"\\n"' not in pair and '""' not in pair)
    data.write_text("\n".join(lines if name == "trainer.py" else pairs))
    text = (ROOT / "examples" / name).read_text()
    original = re.sub(r"# It was: (.*\n).*\n", r"\1", text).replace("size=2", "size=4")
    assert "distopt.hf." not in original
    (tmp_path / "original.py").write_text(original)

    for script, folder in ((name, "ours"), (tmp_path / "original.py", "theirs")):
        run(script, data, "--model", small, "--steps=2", "-o", tmp_path / folder)
    folders = (tmp_path / "ours", tmp_path / "theirs", small)
    states = (AutoModelForCausalLM.from_pretrained(x).state_dict() for x in folders)
    assert_same_training(*states, tolerance=0.02)


def test_lora_on_the_pretrained_model(run, tmp_path):
    text = " ".join((ROOT / "LICENSE").read_text().split()[:30])
    (tmp_path / "text").write_text(text)
    run("lora.py", tmp_path / "text", "-o", tmp_path / "adapter", "--steps=6")
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
    model = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    tuned = model(ids, labels=ids).loss
    with model.disable_adapter():
        assert tuned < 0.8 * model(ids, labels=ids).loss


def test_the_classifier_learns(run, tmp_path, capsys):
    topics = {
        "animal": "cat dog horse sheep goat rabbit tiger whale mouse eagle",
        "tool": "hammer saw drill wrench chisel spade ladder screwdriver rake axe",
    }
    frames = ["a {}", "Look at that {}!", "Is this your {}, or mine?", "the old {} in the yard"]
    with (tmp_path / "table.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [(x.format(word), y) for y in topics for word in topics[y].split() for x in frames]
        csv.writer(file).writerows([("text", "label"), *rows])
    run("classifier.py", tmp_path / "table.csv")
    assert float(re.findall(r"held-out accuracy (\S+)", capsys.readouterr().out)[-1]) > 0.9
