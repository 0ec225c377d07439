"""Times what a step spends on following the user's model, for a Llama of about 1,000 tensors."""

import statistics
import time
from collections.abc import Callable

import torch
import transformers

import distopt
from distopt.session import Session

LAYERS, STEPS = 111, 200


def overhead(trainer: distopt.Trainer, batch: dict, change: Callable[[int], None]) -> float:
    """The median milliseconds of a step outside the ranks' own work."""
    inside, seconds, plain_step = [], [], Session.step

    def timed_step(session: Session) -> None:
        began = time.perf_counter()
        plain_step(session)
        inside.append(time.perf_counter() - began)

    Session.step = timed_step
    for step in range(STEPS):
        change(step)
        began = time.perf_counter()
        trainer.step(**batch)
        seconds.append(time.perf_counter() - began - inside[-1])
    Session.step = plain_step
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
            print(f"{name}: {overhead(trainer, batch, change):.2f} ms")


if __name__ == "__main__":
    main()
