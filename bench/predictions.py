"""Holds predicted step times and memory against measured ones, with a core for each rank.

A shared machine's speed drifts. So all pairs are loaded at once, which takes about 14 GB, and take
turns at steps, with the one calibration in the middle.
"""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import with_distopt
from built import TOOLS
from step_time import MIB, resident_bytes

import distopt
from models import ADAMW, MODELS, RANKS, build

ROUNDS = 6


def bytes_in_use() -> int:
    """Resident memory, without what the allocator only keeps for later."""
    ctypes.CDLL(None).malloc_trim(0)
    return resident_bytes("VmRSS")


class Pair:
    def __init__(self, kind: str, plan: str) -> None:
        workload, ids = build(kind)
        self.names, self.batch = [kind, plan], {"input_ids": ids, "labels": ids}
        optimizer = torch.optim.AdamW(workload.model.parameters(), **ADAMW)
        self.step = (workload.model, optimizer, self.batch)
        self.plan = with_distopt.plan_for(workload, plan)
        self.trainer = distopt.parallelize(*self.step, **self.plan)
        self.trainer.step(**self.batch)
        self.seconds: list[float] = []

    def time_step(self) -> None:
        began = time.perf_counter()
        self.trainer.step(**self.batch)
        self.seconds.append(time.perf_counter() - began)

    def close(self) -> int:
        """The bytes that the system gets back, with the kernels' code and libraries' buffers."""
        held = bytes_in_use()
        self.trainer.close(keep_state=False)
        return held - bytes_in_use()

    def print_row(self, cluster: Path) -> tuple[float, float]:
        """Returns the sizes of the errors in time and in memory."""
        report = distopt.estimate(*self.step, cluster=str(cluster), **self.plan)
        seconds, held = statistics.median(self.seconds), self.close()
        guess, stages = report["estimated_seconds"], report["stages"]
        planned = sum(stage["peak_bytes"] for stage in stages) * RANKS // len(stages)
        cells = [f"{1e3 * guess:.0f}", f"{1e3 * seconds:.0f}", f"{guess / seconds - 1:+.0%}"]
        cells += [f"{planned / MIB:.0f}", f"{held / MIB:.0f}", f"{planned / held - 1:+.1%}"]
        print("|", " | ".join(self.names + cells), "|", flush=True)
        return abs(guess / seconds - 1), abs(planned / held - 1)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:RANKS])
    pairs = [Pair(kind, plan) for kind in MODELS for plan in with_distopt.PLANS]
    titles = ["Model", "Plan", "Predicted, ms", "Measured, ms", "Error"]
    titles += ["Predicted, MiB", "Measured, MiB", "Error"]
    with tempfile.TemporaryDirectory() as folder:
        cluster, calibrate = Path(folder, "cluster.json"), TOOLS / "dist-calibrate"
        for number in range(ROUNDS):
            if number == ROUNDS // 2:
                subprocess.run([calibrate, "--seconds", "3", "-o", cluster], check=True)
            for pair in pairs:
                pair.time_step()
        print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
        of_time, of_memory = zip(*(pair.print_row(cluster) for pair in pairs), strict=True)
    print(f"\nThe median error of time is {statistics.median(of_time):.1%}.")
    print(f"The largest error of memory is {max(of_memory):.1%}.")


if __name__ == "__main__":
    main()
