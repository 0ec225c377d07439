"""Trains a LoRA adapter for a pretrained model on a text file, with the base model in 2 shards.

The model is built on the meta device, and each rank reads only its shards of the published files.
"""

import argparse
from pathlib import Path

import huggingface_hub
import peft
import torch
import transformers

import distopt

ROWS, LENGTH = 2, 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a UTF-8 text file")
parser.add_argument("-o", "--output", default="adapter", help="the folder for the adapter")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

folder = options.model
if not Path(folder).is_dir():
    folder = huggingface_hub.snapshot_download(folder, allow_patterns=["*.json", "*.safetensors"])
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
tokens = torch.tensor(tokenizer.encode(options.text.read_text("utf-8-sig"), verbose=False))
if len(tokens) < LENGTH:
    parser.error(f"{options.text} has {len(tokens)} tokens, and a row needs {LENGTH}")
windows = tokens.unfold(0, LENGTH, 1)


def draw_batch() -> dict[str, torch.Tensor]:
    rows = windows[torch.randint(len(windows), (ROWS,))]
    return {"input_ids": rows, "labels": rows}


torch.manual_seed(0)
config = transformers.AutoConfig.from_pretrained(options.model)
with distopt.meta():
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=8))
optimizer = torch.optim.AdamW((x for x in model.parameters() if x.requires_grad), lr=3e-3)

plan = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}}
with distopt.parallelize(
    model, optimizer, draw_batch(), plan=plan, dynamic_shapes=False
) as trainer:
    trainer.load(folder, weights_only=True)
    while trainer.steps < options.steps:
        loss = trainer.step(**draw_batch())
        print(f"step {trainer.steps}  loss {loss:.4f}", flush=True)
    trainer.save_pretrained(options.output)
