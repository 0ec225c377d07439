"""Times an f32 AdamW step of a small Llama in distopt, JAX and PyTorch, on two ranks.

Each runs in a process of its own, from the same weights and batch, and the losses must agree.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

RANKS, WARMUP, STEPS, ROUNDS = 2, 2, 7, 3
ADAMW: dict[str, Any] = {"lr": 1e-4, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}
STYLES = {
    **dict.fromkeys(["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "lm_head"], "colwise"),
    **dict.fromkeys(["o_proj", "down_proj", "embed_tokens"], "rowwise"),
}
ROWS = [("distopt", "dp"), ("distopt", "mp"), ("jax", "dp"), ("jax", "mp"), ("pytorch", "eager")]


def make_step(system: str, layout: str) -> Callable[[], float]:
    torch.manual_seed(0)
    torch.set_num_threads(RANKS)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 8192}
    counts = {"num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **counts, use_cache=False))
    ids = torch.randint(sizes["vocab_size"], (4, 256))
    batch = {"input_ids": ids, "labels": ids}

    if system == "jax":
        import jax_llama

        return jax_llama.make_step(model, ids, ADAMW, RANKS, STYLES if layout == "mp" else None)

    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)
    if system == "distopt":
        import distopt

        names = {name: name.rpartition(".")[2] for name, _ in model.named_modules()}
        styles = {name: STYLES[last] for name, last in names.items() if last in STYLES}
        trainer = distopt.parallelize(
            model, optimizer, batch, mesh={layout: RANKS}, mp_config={"parallelize_plan": styles}
        )
        return lambda: trainer.step(**batch)

    def step() -> float:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def measure(system: str, layout: str) -> tuple[float, float]:
    """Returns the median seconds of a step, and the last loss."""
    step, seconds = make_step(system, layout), []
    for _ in range(WARMUP + STEPS):
        start = time.perf_counter()
        loss = step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARMUP:]), loss


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:RANKS])
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [[pool.apply(measure, row) for row in ROWS] for _ in range(ROUNDS)]
    losses = [loss for results in rounds for _, loss in results]
    if max(losses) - min(losses) > 1e-3 * max(losses):
        raise SystemExit(f"the losses differ: {losses}")

    medians = [statistics.median(results[i][0] for results in rounds) for i in range(len(ROWS))]
    best = min(median for (system, _), median in zip(ROWS, medians, strict=True) if system == "jax")
    for (system, layout), median in zip(ROWS, medians, strict=True):
        print(f"{system:8} {layout:6} {1e3 * median:5.0f} ms  {median / best:.2f} of JAX's best")


if __name__ == "__main__":
    main()
