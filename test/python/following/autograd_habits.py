"""Models that steer their gradients, wrap their layers, or ask how they are being run."""

import warnings

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.modules.module import register_module_full_backward_pre_hook
from torch.utils.checkpoint import checkpoint

from habit import WIDTH, followed, ramp, refusable
from reference import adamw


def _branch() -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())


@followed
def straight_through_by_data(script):
    @script.layer()
    def layer(self, h):
        out = h.clone()
        out.data = h.data.tanh()
        return out + (h.sin() - h).detach() / 2


@followed
def activation_clamped_under_no_grad(script):
    @script.layer()
    def layer(self, h):
        h = h + 0.1
        with torch.no_grad():
            h.clamp_(-0.5, 0.5)
        return h


@followed
def activation_written_through_aliases(script):
    @script.layer()
    def layer(self, h):
        h = h + 0.1
        h.detach()[:, :2].mul_(0.5)
        h.to(torch.float32).contiguous()[:, 4:].mul_(0.5)
        return h


@followed
def result_written_into_a_tensor_like_it(script):
    @script.layer()
    def layer(self, h):
        turned = torch.empty_like(h).index_copy_(1, torch.arange(WIDTH).flip(0), h)
        total = h.new_zeros(h.shape)
        total[:, :4] += h[:, 4:8]
        return turned + total


@followed
def detached_in_place(script):
    script.layer()(lambda self, h: h + h.sin().detach_())


@followed
def gradients_enabled_inside_no_grad(script):
    @script.layer(inner=_branch(), outer=_branch())
    def layer(self, h):
        with torch.no_grad():
            fixed = self.outer(h)
            with torch.enable_grad():
                trained = self.inner(h)
        return h + fixed * trained


@followed
def frozen_for_one_use(script):
    @script.layer(critic=_branch())
    def layer(self, h):
        judged = self.critic.requires_grad_(False)(h)
        return judged + self.critic.requires_grad_(True)(h.detach())


@followed(exclusive=True)
def zero_gradient_decays_and_none_does_not(script):
    parameters = {name: nn.Parameter(ramp()) for name in ("signed", "muted", "cut", "unused")}
    script.scale(lambda self: self.signed.sign() * self.cut.detach() + 0 * self.muted, **parameters)
    script.optimizer = adamw(script.model)
    script.optimizer.param_groups[0]["weight_decay"] = 1.0


@followed
def parameters_reached_indirectly(script):
    stem, head = script.model.stem, script.model.head
    script.scale(lambda self: 1 + self.hidden[0].bias * head.weight[0], hidden=[stem])


@followed
def penalty_over_trainable_parameters(script):
    def factor(self):
        trained = [p for p in self.parameters() if isinstance(p, nn.Parameter) and p.requires_grad]
        return 1 / (1 + sum(p.square().mean() for p in trained))

    layer = script.scale(factor, first=nn.Parameter(ramp()), second=nn.Parameter(ramp()))
    yield 2
    layer.second.requires_grad_(False)


@followed
def frozen_module_outside_the_model(script):
    teacher = _branch().requires_grad_(False)
    script.layer()(lambda self, h: h + teacher(h))
    yield 2
    teacher[0].weight.mul_(2)


@followed
def functional_call_with_other_weights(script):
    @script.layer(branch=_branch())
    def layer(self, h):
        doubled = {name: 2 * p for name, p in self.branch.named_parameters()}
        return self.branch(h) + torch.func.functional_call(self.branch, doubled, h)


@followed
def branch_on_autograd_state(script):
    script.layer()(lambda self, h: h / 2 if torch.is_grad_enabled() and h.requires_grad else h)


@followed
def checkpointed(script):
    script.layer(branch=_branch())(lambda self, h: checkpoint(self.branch, h, use_reentrant=False))


@followed
def checkpointed_reentrantly(script):
    warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
    script.layer(branch=_branch())(lambda self, h: checkpoint(self.branch, h, use_reentrant=True))


@refusable("checkpoint")
def checkpointed_reentrantly_without_an_input_gradient(script):
    """PyTorch gives the parameters inside no gradient."""
    warnings.filterwarnings("ignore", "None of the inputs have requires_grad")

    @script.layer(branch=_branch())
    def layer(self, h):
        return h + checkpoint(self.branch, h.detach(), use_reentrant=True)


@refusable("checkpoint|running_mean", mixes_rows=True)
def state_written_inside_a_checkpoint(script):
    """PyTorch updates the statistics twice in a step."""
    norm = nn.BatchNorm1d(WIDTH)
    script.layer(norm=norm)(lambda self, h: checkpoint(self.norm, h.tanh(), use_reentrant=True))


@followed(alone=True)
def blocks_wrapped_for_checkpointing(script):
    yield 2
    for index, block in enumerate(script.model.layers):
        script.model.layers[index] = checkpoint_wrapper(block)


@followed(alone=True)
def block_compiled(script):
    warnings.filterwarnings("ignore", "The .grad attribute of a Tensor that is not a leaf")
    script.model.layers[0] = torch.compile(script.model.layers[0], backend="eager")


@followed
def autocast_switched_off(script):
    @script.layer(router=_branch())
    def layer(self, h):
        with torch.autocast("cpu", enabled=False):
            return h * self.router(h.float()).softmax(1) * WIDTH / 2


@refusable("hook")
def hook_on_a_parameter(script):
    yield 2
    script.block.up.weight.register_hook(lambda gradient: gradient * ramp())


@refusable("hook")
def hook_after_accumulation(script):
    def halve(parameter):
        parameter.grad.mul_(0.5)

    yield 2
    script.model.head.weight.register_post_accumulate_grad_hook(halve)


@refusable("hook")
def hook_on_the_accumulating_node(script):
    node = torch.autograd.graph.get_gradient_edge(script.model.head.weight).node
    with node.register_prehook(lambda gradients: (gradients[0] / 2,)):
        yield 4


@refusable("hook")
def hook_on_an_activation(script):
    @script.layer()
    def layer(self, h):
        if h.requires_grad:
            h.register_hook(torch.neg)
        return h


@refusable("hook")
def hook_on_a_node(script):
    @script.layer()
    def layer(self, h):
        h = h.tanh()
        if h.grad_fn:
            h.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] / 2,))
        return h


@refusable("hook")
def backward_hook_on_a_module(script):
    yield 2
    script.block.act.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] / 2,))


@refusable("hook")
def global_backward_hook(script):
    warnings.filterwarnings("ignore", ".*backward hook")

    def halve(module, gradients):
        return (gradients[0] / 2,) if isinstance(module, nn.Tanh) else None

    yield 2
    with register_module_full_backward_pre_hook(halve):
        yield 2


def _coarse_saving():
    return torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().round(), lambda t: t)


@refusable("hook")
def saved_tensors_compressed_in_forward(script):
    @script.layer()
    def layer(self, h):
        with _coarse_saving():
            return h.sin()


@refusable("hook")
def saved_tensors_compressed_around_the_step(script):
    yield 2
    with _coarse_saving():
        yield 1


@followed
def gradient_reversed(script):
    class Reversal(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return h.view_as(h)

        @staticmethod
        def backward(context, gradient):
            return -gradient

    script.layer()(lambda self, h: Reversal.apply(h))


@followed
def custom_op_with_its_own_gradient(script):
    @torch.library.custom_op("habits::halved_gradient", mutates_args=())
    def operation(h: torch.Tensor) -> torch.Tensor:
        return h.clone()

    operation.register_fake(torch.empty_like)
    operation.register_autograd(lambda context, gradient: gradient / 2)
    script.layer()(lambda self, h: operation(h))


@refusable("backward")
def backward_inside_forward(script):
    @script.layer(probe=_branch())
    def layer(self, h):
        self.probe(h.detach()).square().mean().backward()
        return h


@refusable(r"autograd\.grad")
def gradient_penalty(script):
    @script.layer(critic=_branch())
    def layer(self, h):
        (slope,) = torch.autograd.grad(self.critic(h).sum(), h, create_graph=True)
        return h + slope


@refusable("retain_grad")
def gradient_of_an_activation_retained(script):
    @script.layer()
    def layer(self, h):
        h.retain_grad()
        self.kept = h
        return h

    yield 2
    script.note("retained", layer.kept.grad)


@refusable("inference_mode")
def teacher_in_inference_mode(script):
    @script.layer(teacher=_branch())
    def layer(self, h):
        with torch.inference_mode():
            target = self.teacher(h)
        return h + target.clone()
