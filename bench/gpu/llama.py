"""Trains a Hugging Face Llama on one GPU in bf16, and prints a row of a table.

Every system starts from the same weights and takes the same batches, so the losses must agree.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import distopt

Step = Callable[[torch.Tensor], float]

FIELDS = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
FIELDS += ["num_attention_heads", "num_key_value_heads"]
# The sizes of SmolLM2-135M and of Llama-3.2-1B.
SIZES = {"135M": (49152, 576, 1536, 30, 9, 3), "1B": (128256, 2048, 8192, 16, 32, 8)}
STEPS, LEARNING_RATE, GIB = 12, 1e-4, 2**30


def build(size: str) -> torch.nn.Module:
    sizes: dict[str, Any] = dict(zip(FIELDS, SIZES[size], strict=True))
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True, use_cache=False)
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config)


def in_pytorch(model: torch.nn.Module, compiled: bool) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    forward = torch.compile(model) if compiled else model

    def step(ids: torch.Tensor) -> float:
        ids = ids.cuda()
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def in_distopt(model: torch.nn.Module, example: torch.Tensor, as_graph: bool) -> Step:
    optimizer = torch.optim.AdamW(model.cpu().parameters(), LEARNING_RATE)
    torch.cuda.empty_cache()
    batch = {"input_ids": example, "labels": example}
    trainer = distopt.parallelize(
        model, optimizer, batch, backend="cuda", mesh={}, precision="bf16", cuda_graph=as_graph
    )
    return lambda ids: trainer.step(input_ids=ids, labels=ids)


def print_kernels(step: Step, ids: torch.Tensor) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step(ids)
    for each in sorted(profile.key_averages(), key=lambda each: -each.device_time_total):
        print(f"{each.device_time_total / 1e3:9.3f} ms {each.count:6} x {each.key[:100]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=["distopt", "graph", "eager", "compile"])
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("rows", type=int)
    parser.add_argument("length", type=int)
    parser.add_argument("--kernels", action="store_true", help="also print each kernel's time")
    options = parser.parse_args()

    torch.manual_seed(0)
    free_at_first, _ = torch.cuda.mem_get_info()
    model = build(options.size)
    # Low ids are far more common than high ones, so that there is something to learn.
    shape = (STEPS, options.rows, options.length)
    batches = (SIZES[options.size][0] ** torch.rand(shape)).long() - 1

    is_ours, moments, losses = options.system in ("distopt", "graph"), [time.perf_counter()], []
    if is_ours:
        step = in_distopt(model, batches[0], as_graph=options.system == "graph")
    else:
        step = in_pytorch(model, compiled=options.system == "compile")
    for ids in batches:
        losses.append(step(ids))
        moments.append(time.perf_counter())
    first, *others = torch.tensor(moments, dtype=torch.float64).diff().tolist()
    # PyTorch is not charged for what its allocator holds in reserve.
    taken = free_at_first - torch.cuda.mem_get_info()[0]
    peak = taken if is_ours else torch.cuda.max_memory_allocated()

    cells = [options.size, f"{options.rows} x {options.length}", options.system]
    cells += [f"{1e3 * statistics.median(others):.1f}", f"{peak / GIB:.1f}", f"{first:.0f}"]
    print("|", " | ".join([*cells, f"{losses[0]:.4f}", f"{losses[-1]:.4f}"]), "|", flush=True)
    if options.kernels:
        print_kernels(step, batches[0])


if __name__ == "__main__":
    main()
