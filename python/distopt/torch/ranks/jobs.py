"""Finds the job that this process belongs to. PyTorch is imported only under torchrun."""

import functools
import os

from distopt.runtime.job import Job


def current_job(backend: str) -> Job:
    """Returns torchrun's processes under torchrun, and otherwise the back end's own."""
    return _torchrun_job() if is_under_torchrun() else Job.of_backend(backend)


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


@functools.cache
def _torchrun_job() -> Job:
    from distopt.torch.ranks.gloo import Gloo

    return Job.over(Gloo())
