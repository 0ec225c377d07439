"""Trains each model in distopt, JAX and PyTorch, on two cores.

Each row runs in processes of its own, from the same weights and batch and with empty caches. The
losses must agree.
"""

import importlib
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import with_distopt
import with_jax
import with_torch
from torch import distributed

from models import MODELS, RANKS

STEPS, MIB = 7, 2**20
TOLERANCES = {"f32": 1e-3, "bf16": 1e-2}
SYSTEMS = {
    "distopt": with_distopt.PLANS,
    "jax": with_jax.PLANS,
    "torch": with_torch.ALONE + with_torch.PLANS,
}


@dataclass
class Figures:
    step_seconds: float
    first_seconds: float
    compile_seconds: float | None
    peak_bytes: int
    bytes_moved: int | None
    loss: float


def resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(field + ":")[2].split()[0])


def loopback_bytes() -> int:
    return int(re.findall(r"\blo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def measure(system: str, case: tuple[str, str, str], folder: str, rank: int | None) -> Figures:
    os.environ |= {"DISTOPT_CACHE": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
    if rank is not None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        os.dup2(2, 1)  # Gloo prints into the table.
        distributed.init_process_group(
            "gloo", f"file://{folder}/store", rank=rank, world_size=RANKS
        )
    before, began = resident_bytes("VmRSS"), time.perf_counter()
    training = importlib.import_module("with_" + system).start(*case)
    training.step()
    first, seconds = time.perf_counter() - began, []
    training.step()
    received = loopback_bytes()
    for _ in range(STEPS):
        began = time.perf_counter()
        loss = training.step()
        seconds.append(time.perf_counter() - began)
    if rank is not None:
        training.bytes_moved = (loopback_bytes() - received) // STEPS
    peak = resident_bytes("VmHWM") - before
    step = statistics.median(seconds)
    return Figures(step, first, training.compile_seconds, peak, training.bytes_moved, loss)


def measure_apart(system: str, case: tuple[str, str, str]) -> Figures:
    ranks = range(RANKS) if system == "torch" and case[2] in with_torch.PLANS else [None]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "distopt.torch.trainer.trainer", "transformers.modeling_utils"]
    )
    with tempfile.TemporaryDirectory() as folder, context.Pool(len(ranks)) as pool:
        every = pool.starmap(measure, [(system, case, folder, rank) for rank in ranks], 1)
        pool.close()
        pool.join()
    every[0].peak_bytes = sum(each.peak_bytes for each in every)
    every[0].loss = statistics.mean(each.loss for each in every)
    return every[0]


def print_rows(
    model: str, precision: str, systems: Mapping[str, Iterable[str]], rounds: int
) -> None:
    """Each round runs all rows, and a row's figures are those of its fastest round."""
    runs: dict[tuple[str, str], list[Figures]] = {
        (system, plan): []
        for system, plans in systems.items()
        for plan in plans
        # DTensor has no styles for GPT-2's layers.
        if (model, system, plan) != ("gpt2", "torch", "tensor")
    }
    for system, plan in [*runs] * rounds:
        runs[system, plan].append(measure_apart(system, (model, precision, plan)))
    rows = {row: min(each, key=lambda run: run.step_seconds) for row, each in runs.items()}
    losses = {row: figures.loss for row, figures in rows.items()}
    if max(losses.values()) > (1 + TOLERANCES[precision]) * min(losses.values()):
        raise SystemExit(f"the losses differ: {losses}")
    best = min(each.step_seconds for (system, _), each in rows.items() if system != "distopt")
    for row, each in rows.items():
        cells = [f"{1e3 * each.step_seconds:.0f}", f"{each.step_seconds / best:.2f}"]
        cells += [f"{each.first_seconds:.1f}"]
        cells += ["" if each.compile_seconds is None else f"{each.compile_seconds:.1f}"]
        cells += [f"{each.peak_bytes / MIB:.0f}", f"{(each.bytes_moved or 0) / MIB:.0f}"]
        print("|", " | ".join([model, precision, *row, *cells]), "|", flush=True)


def main(
    models: Iterable[str] = MODELS,
    precisions: Iterable[str] = TOLERANCES,
    systems: Mapping[str, Iterable[str]] = SYSTEMS,
    rounds: int = 1,
) -> None:
    titles = ["Model", "Type", "System", "Plan", "Step, ms", "Of the best peer's", "First step, s"]
    titles += ["Compiling, s", "Peak, MiB", "Moved, MiB"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for model in models:
        for precision in precisions:
            print_rows(model, precision, systems, rounds)
