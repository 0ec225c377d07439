"""Trains every causal language model of `transformers` on dp x pp x mp, and compares with PyTorch.

    python bench/sweep.py                     all families that the results file lacks
    python bench/sweep.py 'qwen*' gemma2      these families
    python bench/sweep.py --again refused     those with that verdict, once more
    python bench/sweep.py --table             the results as Markdown

Each model takes two steps at a tiny size, on padded rows, and both losses and all updated weights
are compared. The libraries are imported once and each model runs in a fork, so a crash or a hang
costs only that model. Run it with OMP_NUM_THREADS=1, since OpenMP's threads do not survive a fork.
"""

import argparse
import copy
import fnmatch
import json
import logging
import multiprocessing
import tempfile
import time
import warnings
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tiny_models import VOCABULARY, tiny_model
from torch.overrides import TorchFunctionMode
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import distopt

Batch = dict[str, torch.Tensor]
Tensors = dict[str, torch.Tensor]

MESH = {"dp": 2, "pp": 2, "mp": 2}
VERDICTS = {
    "equal": "Equal to PyTorch",
    "refused": "Refused with an error",
    "differs": "Different from PyTorch",
    "crashed": "Crashed or ran out of time",
    "unbuilt": "Not run, since PyTorch fails on the tiny model",
}


def batch_of(step: int) -> Batch:
    ids = torch.randint(3, VOCABULARY, (4, 8), generator=torch.Generator().manual_seed(step))
    mask = torch.arange(8) < torch.tensor([[8], [5], [7], [6]])
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def sgd(model: torch.nn.Module) -> torch.optim.Optimizer:
    """Unlike Adam, SGD shows a gradient that is off by a factor."""
    return torch.optim.SGD(model.parameters(), lr=0.01)


class StableTopK(TorchFunctionMode):
    """PyTorch does not say which of equal elements `topk` takes. Here it takes the first ones."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def first(
            input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
        ) -> Any:
            ordered = input.sort(dim=dim, descending=largest, stable=True)
            return torch.return_types.topk([each.narrow(dim, 0, k) for each in ordered])

        return (first if func in (torch.topk, torch.Tensor.topk) else func)(*args, **kwargs or {})


def train_in_pytorch(model: torch.nn.Module, batches: list[Batch]) -> tuple[list[float], str]:
    """Returns the losses, and the path of the last layer that runs, at which the stages split."""
    optimizer, losses, layers = sgd(model), [], list[str]()
    for path, module in model.named_modules():
        if sum(map(str.isdigit, path.split("."))) == 1 and path.rpartition(".")[2].isdigit():
            module.register_forward_pre_hook(lambda *_, path=path: layers.append(path))
    for batch in batches:
        optimizer.zero_grad()
        with StableTopK():
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise ValueError("the weights are not finite")
    stacks = Counter(path.rpartition(".")[0] for path in layers)
    stack = max(stacks, key=lambda path: weight_count(model.get_submodule(path)))
    return losses, [path for path in layers if path.rpartition(".")[0] == stack][-1]


def weight_count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def first_difference(actual: Tensors, expected: Tensors, start: Tensors) -> str | None:
    """An error is measured against the tensor's update, which is far smaller than the tensor."""

    def largest(tensor: torch.Tensor) -> float:
        return float(tensor.abs().max()) if tensor.numel() else 0.0

    updates = {name: largest(expected[name].double() - start[name].double()) for name in start}
    for name, update in updates.items():
        error = largest(actual[name].double() - expected[name].double())
        rounding = 1e-6 * largest(expected[name].double())
        if not error <= 1e-3 * (update + 0.01 * max(updates.values())) + rounding:
            return f"{name} is off by {error:.3g}, of an update of {update:.3g}"
    return None


def compare(family: str) -> tuple[str, str]:
    """Returns the verdict and its reason."""
    batches = [batch_of(step) for step in range(2)]
    try:
        model = tiny_model(family)
        twin, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
        losses, last_layer = train_in_pytorch(twin, batches)
    except Exception as failure:
        return "unbuilt", f"{type(failure).__name__}: {failure}"
    plan: dict[str, Any] = {"mesh": MESH, "micro_batches": 2}
    plan["pp_config"] = {"split_spec": {last_layer: "beginning"}}
    try:
        with distopt.parallelize(
            model, sgd(model), batches[0], dynamic_shapes=False, **plan
        ) as run:
            for batch, expected in zip(batches, losses, strict=True):
                if not abs((loss := run.step(**batch)) - expected) <= 1e-5 * abs(expected):
                    return "differs", f"the loss is {loss:.7g}, not {expected:.7g}"
            difference = first_difference(run.state_dict(), twin.state_dict(), start)
    except distopt.Error as refusal:
        return "refused", str(refusal)
    return ("differs", difference) if difference else ("equal", "")


def in_a_fork(family: str, seconds: float) -> tuple[str, str]:
    def send_verdict(pipe: Connection) -> None:
        pipe.send(compare(family))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=send_verdict, args=[sender])
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else ("crashed", "it ran out of time")
    except EOFError:
        child.join()
        return "crashed", f"it exited with status {child.exitcode}"
    finally:
        child.kill()
        child.join()


def warm_up() -> None:
    """An export loads the modules that each fork would load again, and starts no thread."""
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder:
        distopt.export(tiny_model("llama"), batch_of(0), Path(folder) / "model.mlir")


def table(results: dict[str, dict[str, Any]]) -> str:
    lines = ["| Result | Families | Which |", "|---|---|---|"]
    for verdict, meaning in VERDICTS.items():
        families = sorted(name for name, each in results.items() if each["verdict"] == verdict)
        share = f"{len(families)} ({len(families) / len(results):.0%})"
        lines.append(f"| {meaning} | {share} | {', '.join(families)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("globs", nargs="*", default=["*"], help="the families to run")
    parser.add_argument("--results", type=Path, default=Path("build/sweep.jsonl"))
    parser.add_argument("--again", nargs="+", default=[], choices=VERDICTS, metavar="VERDICT")
    parser.add_argument("--timeout", type=float, default=300, help="the seconds for each model")
    parser.add_argument("--table", action="store_true", help="print the results, and run nothing")
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    results = {each["family"]: each for each in map(json.loads, lines)}
    families = [
        family
        for family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        if any(fnmatch.fnmatch(family, glob) for glob in options.globs)
        if family not in results or results[family]["verdict"] in options.again
    ]
    if options.table:
        print(table(results) if results else f"{options.results} has no results")
        return
    warm_up()
    for family in families:
        start = time.monotonic()
        verdict, reason = in_a_fork(family, options.timeout)
        seconds = round(time.monotonic() - start, 1)
        result = {"family": family, "verdict": verdict, "reason": reason, "seconds": seconds}
        with options.results.open("a") as file:
            print(json.dumps(result), file=file)
        print(f"{family:28}{verdict:9}{seconds:6} s  {' '.join(reason.split())[:300]}", flush=True)


if __name__ == "__main__":
    main()
