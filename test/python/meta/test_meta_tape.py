"""The tape of a meta tensor begins at `import distopt`, and changes nothing that PyTorch does."""

import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

from distopt.torch.meta import UnknownInitialValues, find_initial_values
from models import llama

REPORT = """
from distopt.torch.meta import UnknownInitialValues, find_initial_values
try:
    print("deviation", find_initial_values(model)[next(model.parameters())].deviation)
except UnknownInitialValues as refusal:
    print(refusal)

"""
# Importing PyTorch takes seconds, so one process forks for each script.
FORKS = """
import os, sys, torch, transformers
transformers.LlamaForCausalLM
for text in sys.argv[1:]:
    if not os.fork():
        exec(text, {})
        print("=====", flush=True)
        os._exit(0)
    os.wait()
"""
LAYER = """
import torch
from torch import nn

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(4, 4))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.normal_(self.weight, std=STD)

STD = 0.5
"""
BUILD = """
import torch, transformers
from torch import nn
config = transformers.LlamaConfig(
    hidden_size=16, num_attention_heads=2, num_hidden_layers=1, initializer_range=0.25
)
with torch.device("meta"):
    model = {}
optimizer = torch.optim.AdamW(model.parameters())
model.train()
"""
LLAMA, REFUSED = "transformers.LlamaForCausalLM(config)", "ran before `import distopt`"
# Each case has the model's constructor, the code that follows it, and the expected output.
OLDER = [
    (LLAMA, "", "deviation 0.25"),
    ("nn.Sequential(Layer(), nn.BatchNorm1d(4))", "", "deviation 0.5"),
    (LLAMA, "config.initializer_range = 1.0", REFUSED),
    (LLAMA, "config.rope_parameters['rope_theta'] = 2.0", REFUSED),
    (LLAMA, "model = model.lm_head", REFUSED),
    (LLAMA, "next(model.parameters()).detach().zero_()", REFUSED),
    ("Layer()", "STD = 2", REFUSED),
    ("nn.Embedding(4, 4)", "next(model.parameters()).data.zero_()", REFUSED),
    ("nn.Embedding(4, 4)", "exec('model.weight.data.zero_()')", REFUSED),
    ("nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, batch_first=True), 2)", "", REFUSED),
]


def python(*arguments, typed=""):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=300)
    return done.stdout or done.stderr


def test_a_write_at_the_prompt():
    typed = """
        import distopt, torch
        with torch.device("meta"):
            model = torch.nn.Embedding(4, 4)

        _ = model.weight.data.mul_(3)
    """
    assert "deviation 3" in python("-i", typed=textwrap.dedent(typed) + REPORT)


def test_a_model_from_before_the_import_is_refused_at_the_prompt():
    typed = 'import torch\nmodel = torch.nn.Embedding(4, 4, device="meta")\n'
    assert "may go on at the prompt" in python("-i", typed=typed + REPORT)


def test_models_from_before_the_import(tmp_path):
    # Code in an installed package is not the user's.
    (runner := tmp_path / "site-packages" / "forks.py").parent.mkdir()
    runner.write_text(FORKS)
    scripts = [
        LAYER * ("Layer()" in model) + BUILD.format(model) + change + REPORT
        for model, change, _ in OLDER
    ]
    outputs = python(runner, *scripts).split("=====")
    for (model, change, expected), output in zip(OLDER, outputs[:-1], strict=True):
        assert expected in output, (model, change)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.float64])
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("number", [True, 2, 1e9])
def test_a_number_promotes_as_on_the_cpu(dtype, shape, number):
    real, empty = (torch.ones(shape, dtype=dtype, device=device) for device in ("cpu", "meta"))
    assert (empty * number).dtype == (real * number).dtype
    assert (empty / number).dtype == (real / number).dtype


def test_fake_tensors_get_their_shapes():
    with FakeTensorMode():
        rows = torch.ones(2, 3)
        assert [row.shape for row in torch.unbind_copy(rows)] == [(3,), (3,)]
        assert torch.masked.cumsum(rows, 1, mask=rows > 0).shape == (2, 3)


def test_a_meta_model_can_still_be_given_memory_and_initialised():
    with torch.device("meta"):
        model = llama(num_hidden_layers=1)
    for parameter in model.to_empty(device="cpu").parameters():
        nn.init.zeros_(parameter)
    model.init_weights()
    assert all(parameter.any() for parameter in model.parameters())


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_default_device_still_compiles(device):
    with torch.device(device):
        compiled = torch.compile(nn.Linear(4, 2), backend="eager", fullgraph=True)
        assert compiled(torch.ones(3, 4)).shape == (3, 2)


def test_the_tapes_keep_a_bounded_total():
    model = nn.ParameterList(torch.ones(2**20).to("meta") for _ in range(40))
    with pytest.raises(UnknownInitialValues, match="too large to keep") as refusal:
        find_initial_values(model)
    assert 0 < len(refusal.value.initial_values) <= 32


def test_a_tape_does_not_grow_without_end():
    model = nn.Linear(4, 4, device="meta")
    for _ in range(1001):
        model.weight.data.neg_()
    with pytest.raises(UnknownInitialValues, match="takes more than 1000 ops"):
        find_initial_values(model)


def test_a_large_real_operand_is_not_kept():
    model = nn.Linear(2048, 1024, device="meta")
    model.weight.data.copy_(torch.ones(1024, 2048))
    with pytest.raises(
        UnknownInitialValues, match="copies a real tensor that is too large to keep"
    ):
        find_initial_values(model)
