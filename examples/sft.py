"""A script for TRL's `SFTTrainer`, on 2 ranks. Only the line that makes the trainer differs.

Each line of its file is a JSON object with "messages", or with a "prompt" and a "completion".
"""

import argparse

import datasets
import trl

import distopt.hf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("conversations", help="a file of JSON lines")
parser.add_argument("-o", "--output", default="finetuned", help="the folder for the model")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

data = datasets.Dataset.from_json(options.conversations)
args = trl.SFTConfig(
    options.output,
    max_steps=options.steps,
    learning_rate=1e-4,
    per_device_train_batch_size=2,
    logging_steps=1,
    bf16=False,
    dataloader_pin_memory=False,
)
# It was: trainer = trl.SFTTrainer(options.model, args, train_dataset=data)
trainer = distopt.hf.SFTTrainer(options.model, args, train_dataset=data, plan={"mesh": {"dp": 2}})
trainer.train()
trainer.save_model()
