"""Fine-tunes distilgpt2 on a text file, on 8 ranks: dp 2 x pp 2 x mp 2."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

import distopt

MODEL = "distilbert/distilgpt2"

PLAN = {
    "mesh": {"dp": 2, "pp": 2, "mp": 2},
    "micro_batches": 2,
    "mp_config": {
        "parallelize_plan": {
            "transformer.wte": "rowwise",
            "transformer.h.*.attn.c_attn": "colwise",
            "transformer.h.*.attn.c_proj": "rowwise",
            "transformer.h.*.mlp.c_fc": "colwise",
            "transformer.h.*.mlp.c_proj": "rowwise",
            "lm_head": "colwise",
        }
    },
    "pp_config": {"split_spec": "transformer.h", "schedule": "1f1b"},
}


class InputError(Exception):
    pass


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("-o", "--output", type=Path, default="finetuned", help="the model's folder")
    parser.add_argument("--steps", type=positive, default=20, help="how many batches to train on")
    parser.add_argument("--rows", type=positive, default=8, help="rows in a batch")
    parser.add_argument("--length", type=positive, default=64, help="tokens in a row")
    parser.add_argument("--lr", type=float, default=1e-4, help="the learning rate")
    return parser.parse_args()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError as cause:
        raise InputError(f"{path}: error: cannot read: {cause.strerror}") from cause
    except UnicodeDecodeError as cause:
        raise InputError(f"{path}: error: not UTF-8 text, at byte {cause.start}") from cause


def cut_into_rows(
    text: str, tokenizer: PreTrainedTokenizerBase, arguments: argparse.Namespace
) -> torch.Tensor:
    length, longest = arguments.length, tokenizer.model_max_length
    if not 2 <= length <= longest:
        raise InputError(f"error: --length must be from 2 to {longest}")
    tokens = tokenizer(text, verbose=False)["input_ids"]
    if len(tokens) < arguments.rows * length:
        raise InputError(
            f"{arguments.text}: error: too short: it has {len(tokens)} tokens, and one batch needs "
            f"{arguments.rows} x {length}; lower --rows or --length"
        )
    return torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)


def batches(rows: torch.Tensor, size: int) -> Iterator[dict[str, torch.Tensor]]:
    """Goes through the rows for ever, in a new order each time."""
    generator = torch.Generator().manual_seed(0)
    while True:
        order = torch.randperm(len(rows), generator=generator)
        for chosen in order[: len(rows) // size * size].split(size):
            yield {"input_ids": rows[chosen], "labels": rows[chosen]}


def finetune(arguments: argparse.Namespace) -> None:
    text = read_text(arguments.text)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rows = cut_into_rows(text, tokenizer, arguments)
    # Better to learn now than after training that the result cannot be saved.
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise InputError(f"{arguments.output}: error: cannot create: {cause.strerror}") from cause

    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.lr)
    stream = batches(rows, arguments.rows)
    example = next(batches(rows, arguments.rows))
    with distopt.parallelize(model, optimizer, example, plan=PLAN) as trainer:
        for step in range(1, arguments.steps + 1):
            print(f"step {step}  loss {trainer.step(**next(stream)):.4f}", flush=True)
        model.load_state_dict(trainer.state_dict())

    model.save_pretrained(arguments.output)
    tokenizer.save_pretrained(arguments.output)
    print(f'Saved; load it with AutoModelForCausalLM.from_pretrained("{arguments.output}")')


if __name__ == "__main__":
    try:
        finetune(parse_arguments())
    except (InputError, distopt.Error) as error:
        sys.exit(str(error))
