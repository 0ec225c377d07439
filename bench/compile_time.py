"""Times the compiler on large Llamas: beside XLA, and as layers, ranks and micro-batches grow."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import with_distopt
import with_jax
from built import TOOLS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import distopt
from models import Workload, llama

LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256}
LLAMA_70B |= {"num_attention_heads": 64, "num_key_value_heads": 8}
SEQUENCE, DEGREE, ROUNDS = 4096, 8, 3


def large_llama(layers: int) -> Workload:
    with torch.device("meta"):
        return llama(**LLAMA_70B, num_hidden_layers=layers)


def lower(layers: int) -> Any:
    """A step in JAX under ZeRO 3 and tensor parallelism, on 64 devices."""
    workload = large_llama(layers)
    jax.config.update("jax_num_cpu_devices", DEGREE**2)
    mesh = Mesh(np.reshape(jax.devices("cpu"), (DEGREE, DEGREE)), ("dp", "mp"))

    def array(shape: Any, spec: Any, dtype: Any = jnp.float32) -> Any:
        return jax.ShapeDtypeStruct(tuple(shape), dtype, sharding=NamedSharding(mesh, spec))

    state = {
        name: (
            array(
                weight.shape, with_jax.partition_spec_of(workload, name, weight.ndim, "mp", "dp")
            ),
        )
        * 3
        for name, weight in with_jax.weights_of(workload).items()
    }
    shardings = {name: entry[0].sharding for name, entry in state.items()}
    ids = array((DEGREE, SEQUENCE), PartitionSpec("dp"), jnp.int32)
    step = with_jax.jit_step("llama", workload.model.config, "f32", shardings)
    return step.lower(state, ids, array((), PartitionSpec()))


def xla_seconds(layers: int) -> float:
    """Returns the time of XLA's propagation and partitioning alone, from its own log."""
    log = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "hlo_pass_pipeline=1"}
    command = [sys.executable, "-c", f"import compile_time; compile_time.lower({layers}).compile()"]
    seconds = 0.0
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, env=os.environ | log, stderr=subprocess.PIPE, text=True
    ) as child:
        for line in child.stderr or ():
            if found := re.search(r"pass: (shardy-xla|spmd-partitioning) .*?\((\d+) us", line):
                seconds += int(found[2]) / 1e6
                if found[1] == "spmd-partitioning":
                    child.kill()
                    return seconds
    raise SystemExit("XLA's log does not have its partitioning")


def cost_of(*command: Any) -> tuple[float, float]:
    """The least CPU seconds of some runs, and the peak MiB."""
    # A child inherits its parent's peak memory, so a small process launches the command.
    meter = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)"""
    outputs = [
        subprocess.check_output([sys.executable, "-c", meter, *command]) for _ in range(ROUNDS)
    ]
    return min((float(seconds), float(peak)) for seconds, peak in map(bytes.split, outputs))


def print_row(title: str, seconds: float, mebibytes: float | None = None) -> None:
    print(f"| {title} | {seconds:.2f} | {f'{mebibytes:.0f}' if mebibytes else ''} |", flush=True)


def beside_xla(folder: Path) -> None:
    for layers in (8, 80):
        source = folder / "step.mlir"
        source.write_text(lower(layers).compiler_ir().operation.get_asm(print_generic_op_form=True))
        cost = cost_of(TOOLS / "dist-opt", source, "--dist-pipeline")
        print_row(f"`dist-opt` on JAX's step, {layers} layers", *cost)
    print_row("XLA's propagation and partitioning of that", xla_seconds(80))


def to_bundles(folder: Path, layers: int, *jobs: tuple[int, int]) -> None:
    """Times the path from a model to CUDA's machine code, which is cached after one round.

    A job is its numbers of ranks and of micro-batches.
    """
    os.environ["DISTOPT_CACHE"] = str(folder)
    model, plan, workload = folder / "model.mlir", folder / "plan.json", large_llama(layers)
    ids = torch.zeros(4096, SEQUENCE, dtype=torch.long, device="meta")
    distopt.export(workload.model, {"input_ids": ids, "labels": ids}, model)
    for ranks, micro_batches in jobs:
        settings = {
            "mesh": {"dp": ranks // (4 * DEGREE), "pp": 4, "mp": DEGREE},
            "micro_batches": micro_batches,
            "dp_config": {"sharding_level": 1},
            "mp_config": {"parallelize_plan": with_distopt.styles_of(workload)},
            "pp_config": {"split_spec": workload.layers},
            "precision": "bf16",
            "optimizer": {"type": "adamw"},
        }
        plan.write_text(json.dumps(settings))
        options = ["--plan", plan, "--target", "cuda", "-o", folder / "bundle"]
        cost = cost_of(TOOLS / "dist-compile", model, *options)
        sizes = f"{layers} layers, {ranks:,} ranks, {micro_batches} micro-batches"
        print_row(f"`dist-compile`, {sizes}", *cost)


def main() -> None:
    print("| Compilation | CPU seconds | Peak, MiB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        beside_xla(Path(folder))
        to_bundles(Path(folder), 8, (64, 8))
        to_bundles(Path(folder), 80, (64, 8), (16384, 8), (64, 512))
