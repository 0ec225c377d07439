"""A workload's training step in JAX."""

import math
import re
import time
from typing import Any

import jax
import jax.numpy as jnp
import jax_models
import numpy as np
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from models import ADAMW, RANKS, Training, Workload, build

PLANS = ("data", "tensor", "zero3")


def weights_of(workload: Workload) -> dict[str, torch.Tensor]:
    """With the input features first, XLA needs no transposes."""
    model = workload.model
    return {
        name: weight.detach().T
        if isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.Linear)
        else weight.detach()
        for name, weight in model.named_parameters()
    }


def partition_spec_of(
    workload: Workload, name: str, rank: int, mp: str | None, zero: str | None
) -> Any:
    """`mp` shards the features that the weight's style names, and `zero` shards the others."""
    style = workload.style_of(name.removesuffix(".weight"))
    if rank == 1:
        return PartitionSpec()
    features = (zero, None) if not style else (mp, zero) if style == "rowwise" else (zero, mp)
    return PartitionSpec(*[None] * (rank - 2), *features)


def jit_step(kind: str, config: Any, precision: str, shardings: Any) -> Any:
    """The step takes each weight with its moments, the token ids and the step's number."""
    operands = jnp.bfloat16 if precision == "bf16" else jnp.float32
    (beta1, beta2), rate = ADAMW["betas"], ADAMW["lr"]

    def train(state: Any, ids: jax.Array, count: jax.Array) -> tuple[Any, jax.Array]:
        loss, gradients = jax.value_and_grad(
            lambda weights: jax_models.MODELS[kind](weights, config, operands).loss(ids)
        )({name: entry[0] for name, entry in state.items()})
        corrections = 1 - beta1**count, 1 - beta2**count

        def update(gradient: jax.Array, entry: Any) -> Any:
            weight, mean, square = entry
            mean += (1 - beta1) * (gradient - mean)
            square += (1 - beta2) * (gradient**2 - square)
            size = jnp.sqrt(square / corrections[1]) + ADAMW["eps"]
            change = mean / corrections[0] / size + ADAMW["weight_decay"] * weight
            return weight - rate * change, mean, square

        return jax.tree.map(update, gradients, state), loss

    return jax.jit(train, donate_argnums=0, out_shardings=(shardings, None))


def bytes_moved(hlo: str) -> int:
    """What the two ranks together receive in the collectives of a compiled program."""
    shares = {"all-reduce": 2, "reduce-scatter": 2, "collective-permute": 2}
    shares |= {"all-gather": 1, "all-to-all": 1}
    return sum(
        shares[kind] * int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
        for results, kind in re.findall(rf" = (.*?) ({'|'.join(shares)})\(", hlo)
        for bits, sizes in re.findall(r"[a-z](\d+)\[([\d,]*)\]", results)
    )


def start(kind: str, precision: str, plan: str) -> Training:
    workload, ids = build(kind)
    jax.config.update("jax_num_cpu_devices", RANKS)
    mesh = Mesh(jax.devices("cpu"), "ranks")
    axes = ["ranks" if plan == each else None for each in ("tensor", "zero3")]
    state, shardings = {}, {}
    for name, weight in weights_of(workload).items():
        shardings[name] = NamedSharding(mesh, partition_spec_of(workload, name, weight.ndim, *axes))
        placed = jax.device_put(weight.contiguous().numpy(), shardings[name])
        state[name] = (placed, jnp.zeros_like(placed), jnp.zeros_like(placed))
    rows = PartitionSpec(None if plan == "tensor" else "ranks")
    batch = jax.device_put(ids.numpy(), NamedSharding(mesh, rows))

    began = time.perf_counter()
    train = jit_step(kind, workload.model.config, precision, shardings)
    compiled = train.lower(state, batch, np.float32(1)).compile()
    seconds, steps = time.perf_counter() - began, 0

    def step() -> float:
        nonlocal state, steps
        steps += 1
        state, loss = jax.block_until_ready(compiled(state, batch, np.float32(steps)))
        return float(loss)

    return Training(step, seconds, bytes_moved(compiled.as_text()))
