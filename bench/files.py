"""Measures the memory that loading a Hugging Face folder takes, and the pause of a save.

    python bench/files.py memory [--layers 8] [--processes 4]
    python bench/files.py pause [--layers 8] [--ranks 2]

`memory` gives each process's peak resident memory (VmHWM, which counts mapped pages of files too)
during a call, less its resident memory before. `pause` gives the time in the call that saves, and
what the next step then takes beyond a usual one, since that step copies what is not yet written.
The step also loses its cores to the writer, if none is spare. Its own threads' CPU time leaves that
out.
"""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers

import distopt

BATCH = dict.fromkeys(("input_ids", "labels"), torch.arange(32).view(4, 8))
ZERO3 = {"sharding_level": 3}
ROUNDS = 8


def llama(layers: int, width: int) -> transformers.LlamaForCausalLM:
    sizes = {"hidden_size": width, "intermediate_size": width * 5 // 2, "pad_token_id": 0}
    config = transformers.LlamaConfig(num_hidden_layers=layers, num_attention_heads=16, **sizes)
    return transformers.LlamaForCausalLM(config)


def growth(work: Callable[[], object]) -> int:
    def status(key: str) -> int:
        return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    # This resets the peak to the present size.
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def show(what: str, work: Callable[[], object], share: float) -> None:
    began, grown = time.perf_counter(), growth(work)
    seconds = time.perf_counter() - began
    # With one write for a line, the processes' lines do not mix.
    sys.stdout.write(f"{what}: {grown / 1e6:.0f} MB, {grown / share:.2f} shares, {seconds:.1f} s\n")
    sys.stdout.flush()


def in_each_process(options: argparse.Namespace) -> None:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(
            transformers.AutoConfig.from_pretrained(options.folder)
        )
    share = sum(x.nbytes for x in model.parameters()) / options.processes
    optimizer, mesh = torch.optim.AdamW(model.parameters()), {"dp": options.processes}
    rank, again, made = f"rank {os.environ['RANK']}", options.folder / "again", []
    start = functools.partial(distopt.parallelize, mesh=mesh, dp_config=ZERO3)
    show(f"{rank}, parallelize", lambda: made.append(start(model, optimizer, BATCH)), share)
    (trainer,) = made
    show(f"{rank}, load", lambda: trainer.load(options.folder, weights_only=True), share)
    show(f"{rank}, save_pretrained", lambda: trainer.save_pretrained(again), share)
    trainer.close(keep_state=False)


def with_transformers(options: argparse.Namespace) -> None:
    def load() -> None:
        # The weights are mapped, and reach the memory when they are first used.
        with torch.no_grad():
            kind.from_pretrained(options.folder)(**BATCH)

    kind = transformers.LlamaForCausalLM
    size = sum(file.stat().st_size for file in options.folder.glob("*.safetensors"))
    print(f"the folder has {size / 1e6:.0f} MB; a share is {size / options.processes / 1e6:.0f} MB")
    show("from_pretrained, in each process", load, size / options.processes)


def memory(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        llama(options.layers, 2048).save_pretrained(folder, max_shard_size="500MB")
        shared = ["--folder", folder, "--processes", str(options.processes)]
        subprocess.run([sys.executable, __file__, "with_transformers", *shared], check=True)
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={options.processes}"]
        subprocess.run([*torchrun, __file__, "in_each_process", *shared], check=True)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timed_with(threads: list[Path], work: Callable[[], object]) -> tuple[float, float]:
    """Returns the time that `work` takes, and the most CPU time that one of the threads spends."""

    def used() -> list[float]:
        files = (thread / "schedstat" for thread in threads)
        return [int(x.read_text().split()[0]) / 1e9 if x.exists() else 0 for x in files]

    before, seconds = used(), timed(work)
    return seconds, max(after - first for after, first in zip(used(), before, strict=True))


def compare(
    what: str, step: Callable[[], object], save: Callable[[], object], start: Callable[[], Callable]
) -> None:
    """`start` begins a save in the background, and returns the function that waits for it."""
    step()
    rounds = []
    for _ in range(ROUNDS):
        threads = list(Path("/proc/self/task").iterdir())
        usual, plain, waits = timed_with(threads, step), timed(save), []
        call = timed(lambda: waits.append(start()))  # noqa: B023
        after = timed_with(threads, step)
        rounds.append((plain, call, *(max(x - y, 0) for x, y in zip(after, usual, strict=True))))
        waits[0]()
    for which, some in (("first", rounds[:1]), ("later", rounds[1:])):
        plain, call, delay, own = map(statistics.median, zip(*some, strict=True))
        print(
            f"{what}, {which}: a plain save takes {plain:.2f} s. In the background, the call takes "
            f"{call:.3f} s, and the next step's threads work {own:.3f} s more: a pause of "
            f"{(call + own) / plain:.0%}. With the writer's share of the cores, that step takes "
            f"{delay:.3f} s more: {(call + delay) / plain:.0%}"
        )


def pause(options: argparse.Namespace) -> None:
    model = llama(options.layers, 1024)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    print(f"a checkpoint has {3 * sum(x.nbytes for x in model.parameters()) / 1e6:.0f} MB")

    def step() -> None:
        model(**BATCH).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def state() -> dict:
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        theirs = {"checkpoint_id": f"{folder}/theirs", "no_dist": True}
        compare(
            "torch.distributed.checkpoint",
            step,
            lambda: dcp.save(state(), **theirs),
            lambda: dcp.async_save(state(), **theirs).result,
        )
        plan = {"mesh": {"dp": options.ranks}, "dp_config": ZERO3}
        with distopt.parallelize(model, optimizer, BATCH, **plan) as trainer:
            compare(
                "distopt",
                lambda: trainer.step(**BATCH),
                lambda: trainer.save(f"{folder}/ours"),
                lambda: trainer.save(f"{folder}/ours", wait=False) or trainer.wait_for_save,
            )


def main() -> None:
    parts = {x.__name__: x for x in (memory, pause, in_each_process, with_transformers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="a folder on the disk that is to be measured")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.distributed.checkpoint")
    transformers.logging.disable_progress_bar()
    parts[options.part](options)


if __name__ == "__main__":
    main()
