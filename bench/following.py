"""Times what a step spends on following the user's model, for a Llama of about 1,000 tensors."""

import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import transformers

import distopt

LAYERS, STEPS = 111, 200


def check_time(trainer: distopt.Trainer, batch: dict, change: Callable[[int], None]) -> float:
    """The median milliseconds until a step's program is found, and up to date with the model."""
    seconds, ready = [], distopt.Trainer._ready

    def timed(*args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        run = ready(*args, **kwargs)
        seconds.append(time.perf_counter() - began)
        return run

    with mock.patch.object(distopt.Trainer, "_ready", timed):
        for step in range(STEPS):
            change(step)
            trainer.step(**batch)
    return 1e3 * statistics.median(seconds)


def main() -> None:
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=LAYERS, **sizes)
    model = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = dict.fromkeys(("input_ids", "labels"), torch.randint(32, (2, 8)))
    changes = {
        "nothing changes": lambda step: None,
        "the rate changes": lambda step: optimizer.param_groups[0].update(lr=1e-3 / (1 + step)),
        "an attribute changes": lambda step: setattr(
            model.model.norm, "variance_epsilon", 1 / (9 + step)
        ),
    }
    print(f"{len(model.state_dict())} tensors in {len(list(model.modules()))} modules")
    with distopt.parallelize(model, optimizer, batch, mesh={"dp": 2}) as trainer:
        for name, change in changes.items():
            print(f"{name}: {check_time(trainer, batch, change):.2f} ms")


if __name__ == "__main__":
    main()
