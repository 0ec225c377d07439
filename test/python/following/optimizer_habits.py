"""Scripts that set up, schedule and edit the optimizer."""

import copy

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

from habit import STEPS, WIDTH, followed, points, ramp, refusable
from reference import adamw, sgd


def _schedule(scheduler):
    for _ in range(STEPS):
        yield 1
        scheduler.step()


@followed(exclusive=True)
def warm_up_from_zero(script):
    yield from _schedule(lr_scheduler.LambdaLR(script.optimizer, lambda step: step / STEPS))


@followed(exclusive=True)
def one_cycle_made_after_the_trainer(script):
    yield 0
    yield from _schedule(lr_scheduler.OneCycleLR(script.optimizer, 0.05, total_steps=10))


@followed(exclusive=True)
def rate_held_in_a_tensor(script):
    script.optimizer = AdamW(script.model.parameters(), lr=torch.tensor(0.01), eps=1e-3)
    yield from _schedule(lr_scheduler.CosineAnnealingLR(script.optimizer, STEPS + 2))


@followed
def decay_switched_on(script):
    yield 2
    for group in script.optimizer.param_groups:
        group["weight_decay"] = 0.5


@followed(exclusive=True)
def momentum_switched_on_and_off(script):
    script.optimizer = SGD(script.model.parameters(), lr=0.1, dampening=0.5)
    for momentum in (0.9, 0.0, 0.5):
        yield 2
        script.optimizer.param_groups[0]["momentum"] = momentum


@followed(exclusive=True)
def flags_switched(script):
    script.optimizer = sgd(script.model)
    yield 2
    script.optimizer.param_groups[0]["nesterov"] = True
    yield 2
    script.optimizer.param_groups[0].update(maximize=True, lr=0.01)


@followed(exclusive=True)
def groups_with_their_own_settings(script):
    named = list(script.model.named_parameters())
    matrices = {"params": [(n, p) for n, p in named if p.dim() > 1], "weight_decay": 0.3}
    others = {"params": [(n, p) for n, p in named if p.dim() < 2], "amsgrad": True}
    script.optimizer = Adam([matrices, others], lr=0.01, eps=1e-3)
    yield 2
    script.optimizer.param_groups[0].update(betas=(0.5, 0.9), eps=1e-2)


@followed(exclusive=True)
def parameters_join_move_and_leave(script):
    script.optimizer = adamw(script.model.layers)
    groups = script.optimizer.param_groups
    yield 2
    script.optimizer.add_param_group({"params": script.model.head.parameters(), "lr": 0.03})
    yield 1
    groups[1]["params"].append(groups[0]["params"].pop(0))
    yield 1
    del script.optimizer.state[groups[0]["params"].pop(0)]


@refusable("optimizer holds", exclusive=True)
def parameter_outside_the_model(script):
    temperature = nn.Parameter(ramp())
    script.scale(lambda self: temperature)
    script.optimizer.add_param_group({"params": [temperature]})
    yield STEPS
    script.note("temperature", temperature)


@refusable("optimizer holds", exclusive=True)
def bare_tensor_trained(script):
    layer = script.scale(lambda self: self.gain, gain=ramp().requires_grad_())
    script.optimizer.add_param_group({"params": [layer.gain]})


@followed(exclusive=True)
def rolled_back_after_a_spike(script):
    yield 2
    weights, state = copy.deepcopy((script.model.state_dict(), script.optimizer.state_dict()))
    script.optimizer.param_groups[0]["lr"] *= 2
    yield 2
    script.model.load_state_dict(weights)
    script.optimizer.load_state_dict(state)


@followed
def state_cleared(script):
    yield 3
    script.optimizer.state.clear()


@followed
def one_state_dropped(script):
    yield 3
    script.optimizer.state.pop(script.model.head.weight, None)


@followed(exclusive=True)
def moments_and_count_edited(script):
    script.optimizer = adamw(script.model)
    yield 2
    for state in script.optimizer.state.values():
        state["exp_avg"].zero_()
    yield 1
    state = script.optimizer.state[script.block.up.weight]
    state["exp_avg_sq"] = torch.full_like(state["exp_avg_sq"], 0.01)
    yield 1
    state["step"].fill_(100)


@followed(exclusive=True)
def moment_held(script):
    script.optimizer = sgd(script.model)
    yield 1
    momentum = script.optimizer.state[script.block.down.weight]["momentum_buffer"]
    yield 2
    script.note("momentum", momentum)
    yield 1
    momentum.neg_()


@followed(exclusive=True)
def eager_steps_mixed_in(script):
    for step in range(3):
        script.model(**points(100 + step)).backward()
        script.optimizer.step()
        script.optimizer.zero_grad()
        yield 2


@followed
def zero_grad_left_in_the_loop(script):
    for _ in range(STEPS):
        yield 1
        script.optimizer.step()
        script.optimizer.zero_grad()


@followed
def lookahead_by_hand(script):
    yield 0
    slow = {p: p.detach().clone() for p in script.model.head.parameters()}
    for _ in range(3):
        yield 2
        for parameter, kept in slow.items():
            parameter.data.copy_(kept.lerp_(parameter.data, 0.5))


@refusable("grad")
def gradient_accumulated_by_the_script(script):
    yield 2
    script.model(**points(100)).backward()


@refusable("hook")
def hook_before_the_update(script):
    def halve(optimizer, *arguments):
        script.model.head.weight.grad.mul_(0.5)

    yield 2
    script.optimizer.register_step_pre_hook(halve)


@refusable("hook")
def global_hook_after_the_update(script):
    def clamp(optimizer, *arguments):
        script.model.head.weight.data.clamp_(-0.1, 0.1)

    yield 2
    with register_optimizer_step_post_hook(clamp):
        yield 2


@followed(exclusive=True)
def optimizer_subclassed(script):
    class SoftSignDescent(SGD):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                if parameter.grad is not None:
                    parameter.grad.tanh_()
            super().step()

    script.optimizer = SoftSignDescent(script.model.parameters(), lr=0.01)


@refusable(r"optimizer.*\bstep|\bstep\b.*optimizer")
def step_of_the_optimizer_patched(script):
    yield 2
    update = script.optimizer.step

    def step():
        nn.utils.clip_grad_value_(script.model.parameters(), 0.01)
        update()

    script.optimizer.step = step


@followed(exclusive=True)
def another_optimizer(script):
    script.optimizer = torch.optim.Adagrad(script.model.parameters(), eps=1e-3)


@followed(alone=True)
def table_grows_with_its_moments(script):
    layer = script.scale(lambda self: self.table.mean(0), table=nn.Parameter(torch.rand(2, WIDTH)))
    yield 3
    layer.table.data = layer.table.data.repeat(2, 1)
    state = script.optimizer.state[layer.table]
    state |= {key: moment.repeat(2, 1) for key, moment in state.items() if moment.ndim}
