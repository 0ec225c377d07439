"""`examples/finetune.py`, on the real SmolLM2 and on a small model like it."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[3]
SCRIPT = ROOT / "examples" / "finetune.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def finetune(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["finetune.py", *map(str, arguments)])
        runpy.run_path(str(SCRIPT), run_name="__main__")

    return run


def loss_on(text, source):
    ids = AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(
            ids, labels=ids
        ).loss.item()


def test_the_loss_falls_and_hugging_face_loads_the_result(finetune, tmp_path, capsys):
    text = " ".join((ROOT / "LICENSE").read_text().split()[:60])
    (tmp_path / "text").write_text(text)
    output = tmp_path / "tuned"
    finetune(tmp_path / "text", "-o", output, "--steps=3", "--rows=4", "--length=16")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 3
    assert losses[-1] < 0.8 * losses[0]
    assert loss_on(text, output) < 0.8 * loss_on(text, MODEL)


def test_a_run_that_is_killed_ends_as_an_unbroken_one(finetune, tmp_path, capsys):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "attention_dropout": 0.1}
    config = AutoConfig.from_pretrained(MODEL, **sizes, **heads)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "small")
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(tmp_path / "small")
    job = [ROOT / "LICENSE", "--model", tmp_path / "small", "--steps=40", "--save-every=3"]
    job += ["--rows=4", "--length=8", "--lr=0.01", "--output"]

    command = [sys.executable, SCRIPT, *job, tmp_path / "broken"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("step 7 ") for line in process.stdout)
        process.kill()
    finetune(*job, tmp_path / "broken")
    assert 6 <= int(re.match(r"resumed after step (\d+)", capsys.readouterr().out)[1]) < 39
    finetune(*job, tmp_path / "unbroken")
    broken, unbroken = (tmp_path / name / "model.safetensors" for name in ("broken", "unbroken"))
    assert broken.read_bytes() == unbroken.read_bytes()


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
