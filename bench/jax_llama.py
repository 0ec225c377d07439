"""The training step of a Hugging Face Llama in JAX, from the same weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

Weights = dict[str, jax.Array]


def loss_of(weights: Weights, ids: jax.Array, config: Any) -> jax.Array:
    rows, length = ids.shape
    half = config.head_dim // 2
    speeds = config.rope_parameters["rope_theta"] ** (-np.arange(half) / half)
    turns = np.float32(np.arange(length)[:, None] * speeds)

    def project(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[name + ".weight"]

    def normalize(name: str, x: jax.Array) -> jax.Array:
        power = jnp.square(x).mean(-1, keepdims=True)
        return weights[name + ".weight"] * x * jax.lax.rsqrt(power + config.rms_norm_eps)

    def by_head(x: jax.Array) -> jax.Array:
        return x.reshape(rows, length, -1, config.head_dim).transpose(0, 2, 1, 3)

    def rotate(x: jax.Array) -> jax.Array:
        a, b, cos, sin = x[..., :half], x[..., half:], np.cos(turns), np.sin(turns)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    def attend(name: str, x: jax.Array) -> jax.Array:
        share = partial(
            jnp.repeat, repeats=config.num_attention_heads // config.num_key_value_heads, axis=1
        )
        queries = rotate(by_head(project(name + ".q_proj", x)))
        keys = share(rotate(by_head(project(name + ".k_proj", x))))
        values = share(by_head(project(name + ".v_proj", x)))
        scores = queries @ keys.mT * config.head_dim**-0.5
        mixed = jax.nn.softmax(jnp.where(np.tri(length, dtype=bool), scores, -jnp.inf)) @ values
        return project(name + ".o_proj", mixed.transpose(0, 2, 1, 3).reshape(rows * length, -1))

    def feed_forward(name: str, x: jax.Array) -> jax.Array:
        gate = jax.nn.silu(project(name + ".gate_proj", x))
        return project(name + ".down_proj", gate * project(name + ".up_proj", x))

    x = weights["model.embed_tokens.weight"][ids.ravel()]
    for layer in (f"model.layers.{number}" for number in range(config.num_hidden_layers)):
        x += attend(layer + ".self_attn", normalize(layer + ".input_layernorm", x))
        x += feed_forward(layer + ".mlp", normalize(layer + ".post_attention_layernorm", x))
    scores = jax.nn.log_softmax(project("lm_head", normalize("model.norm", x)))
    chosen = jnp.take_along_axis(scores, jnp.roll(ids, -1, 1).reshape(-1, 1), 1)
    return -chosen.reshape(rows, length)[:, :-1].mean()


def make_step(
    model: Any, ids: Any, adamw: dict[str, Any], ranks: int, styles: dict[str, str] | None
) -> Callable[[], float]:
    """Tensor parallel by `styles`, which go by a module's last name; otherwise data parallel."""
    jax.config.update("jax_num_cpu_devices", ranks)
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "ranks")
    whole = NamedSharding(mesh, PartitionSpec())
    cuts = {"rowwise": PartitionSpec("ranks"), "colwise": PartitionSpec(None, "ranks")}

    def place(name: str, weight: Any) -> jax.Array:
        # With the input features first, XLA needs no transposes.
        array = weight.numpy() if "embed" in name else weight.numpy().T.copy()
        style = (styles or {}).get(name.split(".")[-2])
        return jax.device_put(array, NamedSharding(mesh, cuts[style]) if style else whole)

    weights = {name: place(name, weight) for name, weight in model.state_dict().items()}
    state = {name: (w, jnp.zeros_like(w), jnp.zeros_like(w)) for name, w in weights.items()}
    batch = jax.device_put(ids.numpy(), whole if styles else NamedSharding(mesh, cuts["rowwise"]))
    (beta1, beta2), rate = adamw["betas"], adamw["lr"]

    @partial(
        jax.jit, donate_argnums=0, out_shardings=(jax.tree.map(lambda x: x.sharding, state), whole)
    )
    def train(state: Any, batch: jax.Array, count: jax.Array) -> tuple[Any, jax.Array]:
        loss, gradients = jax.value_and_grad(loss_of)(
            {name: entry[0] for name, entry in state.items()}, batch, model.config
        )

        def update(gradient: jax.Array, entry: Any) -> Any:
            weight, mean, square = entry
            mean += (1 - beta1) * (gradient - mean)
            square += (1 - beta2) * (gradient**2 - square)
            size = jnp.sqrt(square / (1 - beta2**count)) + adamw["eps"]
            change = mean / (1 - beta1**count) / size + adamw["weight_decay"] * weight
            return weight - rate * change, mean, square

        return jax.tree.map(update, gradients, state), loss

    steps = 0

    def step() -> float:
        nonlocal state, steps
        steps += 1
        state, loss = jax.block_until_ready(train(state, batch, np.float32(steps)))
        return float(loss)

    return step
