"""A script for `transformers.Trainer`, on 4 ranks. Only the line that makes the trainer differs.

It fine-tunes a language model on the lines of a text file. Under `torchrun --nproc-per-node 4` or
`mpirun -np 4`, each rank is a process.
"""

import argparse

import datasets
import torch
import transformers

import distopt.hf

PLAN = {"mesh": {"dp": 2, "mp": 2}, "dp_config": {"sharding_level": 1}}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", help="a UTF-8 text file")
parser.add_argument("-o", "--output", default="finetuned", help="the folder for the model")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
lines = datasets.Dataset.from_text(options.text, encoding="utf-8-sig")
lines = lines.filter(lambda line: len(line["text"].split()) > 1)
lines = lines.map(lambda line: tokenizer(line["text"], truncation=True, max_length=256))
split = lines.train_test_split(0.1, seed=0)

args = transformers.TrainingArguments(
    options.output,
    max_steps=options.steps,
    learning_rate=1e-4,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=0.5,
    dataloader_pin_memory=False,
)
collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
# It was: trainer = transformers.Trainer(model, args, collator, split["train"], split["test"])
trainer = distopt.hf.Trainer(model, args, collator, split["train"], split["test"], plan=PLAN)
trainer.train()
trainer.save_model()
