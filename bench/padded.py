"""Fine-tunes SmolLM2-135M on batches that are each padded to their own longest row.

Each system runs in a process of its own on two cores, from the same weights and with an empty
cache. Its time counts from the loaded model on, so that of distopt includes its compilation.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pydoc_data.topics import topics

import torch
import transformers
from torch import nn

import distopt
from models import ADAMW, RANKS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCHES, ROWS, TOLERANCE = 100, 8, 1e-3
# This is a usual rate for fine-tuning. At 1e-4, training magnifies rounding until the losses of two
# runs cannot be compared.
LEARNING_RATE = 2e-5

Batch = dict[str, torch.Tensor]


def draw_batches() -> list[Batch]:
    """Rows are passages of Python's language reference, and their lengths are log-normal."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    words = " ".join(topics.values()).split()
    text = torch.tensor(tokenizer(" ".join(words), verbose=False)["input_ids"])
    torch.manual_seed(0)
    batches = []
    for lengths in (32 * torch.randn(BATCHES, ROWS, 1).mul(0.5).exp()).long().clamp(min=2):
        places = torch.arange(int(lengths.max()))
        mask = places < lengths
        starts = torch.randint(len(text) - len(places), lengths.shape)
        ids = text[starts + places].masked_fill(~mask, tokenizer.pad_token_id)
        labels = ids.masked_fill(~mask, -100)
        batches.append({"input_ids": ids, "attention_mask": mask.long(), "labels": labels})
    return batches


def start(system: str, model: nn.Module, example: Batch) -> Callable[..., float]:
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW | {"lr": LEARNING_RATE}, fused=True)
    if system == "distopt":
        return distopt.parallelize(model, optimizer, example, mesh={}).step

    def step(**batch: torch.Tensor) -> float:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def measure(system: str, cache: str) -> tuple[list[float], list[float], int]:
    """Returns each step's loss and seconds, and the number of shapes."""
    os.environ["DISTOPT_CACHE"] = cache
    torch.set_num_threads(RANKS)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).train()
    batches = draw_batches()
    losses, seconds, began = [], [], time.perf_counter()
    step = start(system, model, batches[0])
    for batch in batches:
        losses.append(step(**batch))
        seconds.append(time.perf_counter() - began)
        began += seconds[-1]
    return losses, seconds, len({batch["labels"].shape for batch in batches})


def main() -> None:
    runs = {}
    for system in ("distopt", "torch"):
        with (
            tempfile.TemporaryDirectory() as cache,
            multiprocessing.get_context("spawn").Pool(1) as pool,
        ):
            runs[system] = pool.apply(measure, (system, cache))
    losses, eager, shapes = runs["torch"]
    errors = [abs(own / right - 1) for own, right in zip(runs["distopt"][0], losses, strict=True)]
    error = max(errors)
    print(f"{shapes} shapes; the losses differ by at most {error:.1e} of their value")
    print(
        "| System | In all, s | Of PyTorch's | First step, s | Median step, s |\n"
        + "|---" * 5
        + "|"
    )
    for system, (_, seconds, _) in runs.items():
        total, median = sum(seconds), statistics.median(seconds)
        cells = f"{total:.0f} | {total / sum(eager):.2f} | {seconds[0]:.1f} | {median:.2f}"
        print(f"| {system} | {cells} |")
    if error > TOLERANCE:
        raise SystemExit("the losses differ, by step: " + " ".join(f"{x:.0e}" for x in errors))


if __name__ == "__main__":
    main()
