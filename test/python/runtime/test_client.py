"""A trainer's programs share one client."""

import threading
from ctypes import c_void_p
from pathlib import Path

import torch

import distopt
from distopt.runtime.handle import Turns


class Tiny(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x * self.weight).sum()


def threads() -> set[Path]:
    return set(Path("/proc/self/task").iterdir())


def test_new_shapes_and_a_new_home_start_no_threads() -> None:
    model = Tiny()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with distopt.parallelize(model, optimizer, {"x": torch.ones(8, 2)}, mesh={"dp": 8}) as trainer:
        trainer.step(x=torch.ones(8, 2))
        before = threads()
        for shape in range(2, 31):
            trainer.step(x=torch.ones(8 * shape, 2))
        trainer.evaluate(x=torch.ones(8, 2))
        model.register_buffer("added", torch.zeros(1))
        trainer.step(x=torch.zeros(8, 2))
        # A thread that has been joined may stay in the list for a moment.
        assert len(threads() - before) <= 1
    assert model.weight.tolist() == [1 - 8 * sum(range(31))] * 2


def test_a_handle_that_is_dropped_during_a_call_waits_for_its_end() -> None:
    turns, destroyed = Turns(None), list[c_void_p]()
    with turns.take():
        collector = threading.Thread(target=turns.drop, args=(destroyed.append, c_void_p(1)))
        collector.start()
        collector.join()
        assert not destroyed
    assert len(destroyed) == 1
