"""Times a step of a Llama on a short batch, where the optimizer dominates, beside PyTorch."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn, optim

import distopt
from models import llama

STEPS = 10


def muon_and_adamw(model: nn.Module) -> list[optim.Optimizer]:
    named = dict(model.named_parameters())
    inner = [name for name, p in named.items() if p.ndim == 2 and "layers" in name]
    matrices = [named.pop(name) for name in inner]
    return [optim.Muon(matrices), optim.AdamW(named.values())]


OPTIMIZERS: dict[str, Callable[[nn.Module], list[optim.Optimizer]]] = {
    "AdamW": lambda model: [optim.AdamW(model.parameters(), fused=True)],
    "NAdam": lambda model: [optim.NAdam(model.parameters(), foreach=True)],
    "RAdam": lambda model: [optim.RAdam(model.parameters(), foreach=True)],
    "Adafactor": lambda model: [optim.Adafactor(model.parameters())],
    "Muon and AdamW": muon_and_adamw,
}


def milliseconds(step: Callable[[], object]) -> float:
    seconds = []
    for _ in range(STEPS):
        began = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - began)
    return 1e3 * statistics.median(seconds)


def compare(name: str) -> None:
    model = llama().model
    optimizers = OPTIMIZERS[name](model)
    batch = dict.fromkeys(("input_ids", "labels"), torch.randint(100, (2, 8)))

    def eager_step() -> None:
        model(**batch).loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()

    theirs, began = milliseconds(eager_step), time.perf_counter()
    with distopt.parallelize(model, optimizers, batch, mesh={}, dynamic_shapes=False) as trainer:
        start = time.perf_counter() - began
        ours = milliseconds(lambda: trainer.step(**batch))
    print(f"{name}: {ours:.1f} ms, PyTorch {theirs:.1f} ms; starts in {start:.1f} s", flush=True)


if __name__ == "__main__":
    for each in OPTIMIZERS:
        compare(each)
