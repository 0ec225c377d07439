"""Optimizers as users write them, each with a habit that tracing must follow."""

import math
from math import sqrt

import numpy as np
import torch
from torch.optim import SGD, Adamax, AdamW, Optimizer


class PerParameter(Optimizer):
    """Calls `update(parameter, gradient, state, group)` for each parameter with a gradient."""

    def __init__(self, parameters, update=None, **settings):
        super().__init__(parameters, {"lr": 0.05} | settings)
        if update:
            self.update = update

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.update(p, p.grad, self.state[p], group)


class Lion(PerParameter):
    def __init__(self, parameters):
        super().__init__(parameters, lr=0.01, betas=(0.9, 0.99), weight_decay=0.1)

    def update(self, p, g, state, group):
        first, second = group["betas"]
        mean = state.setdefault("exp_avg", torch.zeros_like(p))
        p.data.mul_(1 - group["lr"] * group["weight_decay"])
        p.add_(mean.clone().mul_(first).add(g, alpha=1 - first).sign_(), alpha=-group["lr"])
        mean.mul_(second).add_(g, alpha=1 - second)


class Lamb(PerParameter):
    """It counts in Python, branches on norms, and stores the ratio."""

    def update(self, p, g, state, group):
        if not state:
            state.update(step=0, m=torch.zeros_like(p), v=torch.zeros_like(p))
        state["step"] += 1
        state["m"] = 0.9 * state["m"] + 0.1 * g
        state["v"].mul_(0.99).addcmul_(g, g, value=0.01)
        rate = group["lr"] * sqrt(1 - 0.99 ** state["step"]) / (1 - math.pow(0.9, state["step"]))
        direction = state["m"] / (state["v"].sqrt() + 1e-3)
        size, length = p.norm().clamp(0, 10), float(direction.norm())
        state["ratio"] = 1 if size == 0 or length < 3 else size / length
        p.add_(direction, alpha=-rate * state["ratio"])


class Sophia(PerParameter):
    """Its constructor makes state that is not zero, and it renews that in every other step."""

    def __init__(self, parameters):
        super().__init__(parameters, every=2, rho=0.5)
        for p in self.param_groups[0]["params"]:
            self.state[p] = {
                "step": torch.tensor(0.0),
                "h": torch.rand_like(p) * 0 + p.detach().abs(),
            }

    def update(self, p, g, state, group):
        if int(state["step"].item()) % group["every"] == 0:
            state["h"].lerp_(g * g, 0.5)
        state["step"] += 1
        ratio = (g.abs() / (group["rho"] * state["h"] + 0.1)).clamp(None, 1)
        p.addcdiv_(tensor2=2 - ratio, tensor1=g, value=-group["lr"] / np.sqrt(state["step"].item()))


class Secant(PerParameter):
    """Its first step differs, and a flag of the constructor's chooses the rule."""

    def __init__(self, parameters):
        super().__init__(parameters)
        for p in self.param_groups[0]["params"]:
            self.state[p]["is_matrix"] = p.ndim == 2

    def update(self, p, g, state, group):
        if "last" not in state:
            state["last"], state["start"] = g.clone(), p.clone()
            p.data = p.data - 0.1 * group["lr"] * g
            return
        change = 2 * g - state["last"]
        if state["is_matrix"]:
            change.T[1:3].mul_(0.5)
            change.view(-1)[0] = group["lr"]
        torch.lerp(p - group["lr"] * change, state["start"], 0.1, out=p.data)
        state["last"].copy_(g)


class Foreach(Optimizer):
    """It counts in its group and in an attribute, and knows parameters by place and identity."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05, "beta": 0.8})
        self.calls, self.decayed = 0, {self.param_groups[0]["params"][0]}

    @torch.no_grad()
    def step(self):
        self.calls += 1
        for group in self.param_groups:
            group["step"] = group.get("step", 0) + 1
            ps = [p for p in group["params"] if p.grad is not None]
            means = [self.state[p].setdefault("mean", torch.full_like(p, 0.1)) for p in ps]
            torch._foreach_lerp_(means, [p.grad for p in ps], 1 - group["beta"])
            torch._foreach_mul_([p for p in ps if p in self.decayed], 1 - 0.1 / self.calls)
            rates = [-group["lr"] * 0.8**i / math.sqrt(group["step"]) for i in range(len(ps))]
            scales = torch._foreach_add(torch._foreach_norm(means), 1.0)
            torch._foreach_addcdiv_(ps, means, scales, rates)


class Centralised(AdamW):
    def step(self):
        for p in self.param_groups[0]["params"]:
            if p.grad is not None and p.ndim > 1:
                p.grad = p.grad - p.grad.mean(1, keepdim=True)
        super().step()
        for p, state in self.state.items():
            if state["step"] * self.param_groups[0]["lr"] > 0.025:
                p.data.mul_(0.9)


class SignMomentum(SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.grad.tanh_()
        super().step()


class Lookahead(Optimizer):
    """It wraps another optimizer, takes turns between branches, and adds state after a while."""

    def __init__(self, parameters):
        self.inner, self.every = Adamax(parameters, lr=0.02), 2
        super().__init__(self.inner.param_groups, {"calls": 0})
        self.param_groups, self.state = self.inner.param_groups, self.inner.state

    @torch.no_grad()
    def step(self):
        self.inner.step()
        (group,) = self.param_groups
        group["calls"] += 1
        for p in group["params"] if group["calls"] % self.every == 0 else ():
            p.copy_(self.state[p].setdefault("slow", p.clone()).lerp_(p, 0.5))


class Orthogonal(PerParameter):
    """Muon in f32, so that it can be compared closely."""

    def update(self, p, g, state, group):
        if not state:
            state["mean"] = torch.zeros_like(g)
        x = state["mean"].lerp_(g, 0.5)
        p.sub_(orthogonalised(x) if p.ndim == 2 else x, alpha=group["lr"])


@torch.compile(backend="eager")
def orthogonalised(matrix):
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        x = 1.5 * x - 0.5 * (x @ x.mT) @ x
    return x
