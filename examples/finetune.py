"""Fine-tunes a small Llama-like model on a text file, on 8 ranks: dp 2 x pp 2 x mp 2.

If it is stopped, the same command resumes from its last checkpoint, and ends with the same bits.
"""

import argparse
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

import distopt

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The model's own `tp_plan` says how its layers are sharded over mp.
PLAN = {
    "mesh": {"dp": 2, "pp": 2, "mp": 2},
    "micro_batches": 2,
    "dp_config": {"sharding_level": 1},
    "pp_config": {"split_spec": "model.layers", "schedule": "1f1b"},
    "clip_grad_norm": 1.0,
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
    parser.add_argument("--model", default=MODEL, help="the name or folder of the model to tune")
    parser.add_argument("--steps", type=positive, default=20, help="how many batches to train on")
    parser.add_argument("--rows", type=positive, default=8, help="rows in a batch")
    parser.add_argument("--length", type=positive, default=64, help="tokens in a row")
    parser.add_argument("--lr", type=float, default=1e-4, help="the cosine schedule's first rate")
    parser.add_argument("--save-every", type=positive, default=10, help="steps between checkpoints")
    return parser.parse_args()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as cause:
        raise InputError(f"{path}: error: cannot read: {cause.strerror}") from cause
    except UnicodeDecodeError as cause:
        raise InputError(f"{path}: error: not UTF-8 text, at byte {cause.start}") from cause


def split_into_rows(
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


def batch_at(rows: torch.Tensor, position: int, size: int) -> dict[str, torch.Tensor]:
    """The rows come round for ever, in a new order each time, which the position alone decides."""
    epoch, first = divmod(position, len(rows))
    orders = [
        torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
        for seed in (epoch, epoch + 1)
    ]
    chosen = rows[torch.cat(orders)[first : first + size]]
    return {"input_ids": chosen, "labels": chosen}


def finetune(arguments: argparse.Namespace) -> None:
    text = read_text(arguments.text)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    rows = split_into_rows(text, tokenizer, arguments)
    # It is better to learn now than after training that the result cannot be saved.
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise InputError(f"{arguments.output}: error: cannot create: {cause.strerror}") from cause

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)
    checkpoint = arguments.output / "checkpoint"
    example = batch_at(rows, 0, arguments.rows)
    with distopt.parallelize(model, optimizer, example, plan=PLAN) as trainer:
        if (checkpoint / "index.json").exists():
            scheduler.load_state_dict(trainer.load(checkpoint))
            print(f"resumed after step {trainer.steps}")
        while trainer.steps < arguments.steps:
            rate = optimizer.param_groups[0]["lr"]
            loss = trainer.step(**batch_at(rows, trainer.rows_done, arguments.rows))
            scheduler.step()
            if trainer.steps % arguments.save_every == 0:
                trainer.save(checkpoint, extra=scheduler.state_dict())
            print(f"step {trainer.steps}  lr {rate:.3g}  loss {loss:.4f}", flush=True)

    model.save_pretrained(arguments.output)
    tokenizer.save_pretrained(arguments.output)
    print(f'Saved; load it with AutoModelForCausalLM.from_pretrained("{arguments.output}")')


if __name__ == "__main__":
    try:
        finetune(parse_arguments())
    except (InputError, distopt.Error) as error:
        sys.exit(str(error))
