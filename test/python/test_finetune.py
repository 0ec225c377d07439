"""`examples/finetune.py`, on the real distilgpt2."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[2]


@pytest.fixture
def finetune(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["finetune.py", *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / "finetune.py"), run_name="__main__")

    return run


def loss_on(text, source):
    ids = AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(source)(ids, labels=ids).loss.item()


def test_the_loss_falls_and_hugging_face_loads_the_result(finetune, tmp_path, capsys):
    text = " ".join((ROOT / "LICENSE").read_text().split()[:60])
    (tmp_path / "text").write_text(text)
    output = tmp_path / "tuned"
    finetune(tmp_path / "text", "-o", output, "--steps=4", "--rows=4", "--length=16", "--lr=2e-4")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 4
    assert losses[-1] < 0.8 * losses[0]
    assert loss_on(text, output) < 0.8 * loss_on(text, "distilbert/distilgpt2")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "text: error: cannot read: No such file"),
        (b"caf\xe9 noir", "text: error: not UTF-8 text, at byte 3"),
        (b"Too few words", "text: error: too short: it has 3 tokens, and one batch needs 8 x 64"),
    ],
    ids=["missing", "binary", "short"],
)
def test_a_bad_text(content, message, finetune, tmp_path):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        finetune(tmp_path / "text", "-o", tmp_path / "tuned")
    assert not (tmp_path / "tuned").exists()
