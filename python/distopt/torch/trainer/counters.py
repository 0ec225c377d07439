"""The scalars that a run has beyond its model and its optimizer, for a script that saves those."""

from typing import Any

from distopt.torch.ranks.scalars import LOSS_SCALE, SEED, SKIPPED_STEPS, STEADY_STEPS, STEP
from distopt.torch.trainer.follower import Follower

_NAMES = (SEED, STEP, LOSS_SCALE, STEADY_STEPS, SKIPPED_STEPS)


def read(follower: Follower) -> dict[str, Any]:
    home = follower.programs.home
    scalars = {name: home[name].item() for name in _NAMES if name in home}
    progress = home.session.progress()
    return {"progress": {key: progress[key] for key in ("steps", "rows")}, "scalars": scalars}


def write(follower: Follower, counters: dict[str, Any]) -> None:
    """Each parameter keeps its count of updates, which the ranks hold relative to the step's."""
    home, counts = follower.programs.home, follower.weights.counts
    own = counts.read()
    follower.processes.agree("restoring a run's counters")
    home.session.set_progress(counters["progress"])
    for name, value in counters["scalars"].items():
        if name in home:
            home[name] = value
    counts.forget()
    counts.write(own)
