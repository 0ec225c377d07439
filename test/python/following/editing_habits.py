"""Scripts that change the model's tensors, modules and hooks between steps."""

import copy
import warnings

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, parametrize, prune

from habit import HIDDEN, STEPS, WIDTH, Block, followed, points, ramp, refusable
from reference import adamw, sgd


@followed
def initialised_after_parallelize(script):
    yield 0
    nn.init.orthogonal_(script.model.stem.weight)
    yield 3
    script.model.head.reset_parameters()


@followed
def weights_clamped_through_data(script):
    for _ in range(STEPS):
        yield 1
        for parameter in script.model.parameters():
            parameter.data.clamp_(-0.3, 0.3)


@followed
def weights_written_by_other_spellings(script):
    head = script.model.head
    writers = (
        lambda: head.weight.__setitem__(1, 0.1),
        lambda: torch.mul(head.weight, 0.5, out=head.weight),
        lambda: torch._foreach_add_([head.weight, head.bias], 0.1),
        lambda: nn.functional.relu(head.weight, inplace=True),
        lambda: head.weight.view(-1)[::2].neg_(),
    )
    for write in writers:
        yield 1
        with torch.no_grad():
            write()


@followed
def data_assigned(script):
    weight = script.model.stem.weight
    yield 2
    weight.data = nn.functional.normalize(weight.data)
    yield 2
    weight.data = torch.randn(weight.shape[::-1]).T / 4


@followed(exclusive=True)
def weights_swapped_out_and_back(script):
    weight = script.block.up.weight
    yield 2
    kept, weight.data = weight.data, torch.full_like(weight, 0.1)
    yield 2
    weight.data = kept


@followed(exclusive=True)
def weights_set_from_one_vector(script):
    """The parameters become disjoint views of one tensor."""
    yield 2
    parameters = list(script.block.down.parameters())
    vector = nn.utils.parameters_to_vector(parameters).detach() / 2
    nn.utils.vector_to_parameters(vector, parameters)
    yield 2
    script.note("vector", vector)


@followed(exclusive=True)
def tensors_swapped(script):
    yield 2
    torch.utils.swap_tensors(script.block.up.weight, nn.Parameter(torch.randn(HIDDEN, WIDTH) / 4))


@followed(exclusive=True)
def state_loaded_by_assignment(script):
    """The optimizer keeps the old parameters, so the new ones do not train."""
    yield 2
    script.block.up.load_state_dict(nn.Linear(WIDTH, HIDDEN).state_dict(), assign=True)


@followed
def buffers_edited_and_replaced(script):
    gains = {"kept": nn.Buffer(ramp()), "passing": nn.Buffer(ramp(), persistent=False)}
    layer = script.scale(lambda self: self.kept * self.passing, **gains)
    yield 1
    layer.passing.mul_(0.5)
    yield 1
    layer.kept = ramp().flip(0)
    yield 1
    layer.register_buffer("passing", torch.tensor(0.7))


@followed
def plain_tensor_edited_and_replaced(script):
    layer = script.scale(lambda self: self.gain.sqrt(), gain=ramp())
    yield 2
    layer.gain.data[::2] = 0.1
    yield 2
    layer.gain = ramp().flip(0)


@followed(exclusive=True)
def bias_removed(script):
    yield 2
    script.block.down.bias = None


@followed(exclusive=True)
def layer_replaced(script):
    yield 2
    script.block.up = nn.Linear(WIDTH, HIDDEN)
    script.optimizer.add_param_group({"params": script.block.up.parameters()})


@followed(exclusive=True)
def activation_replaced(script):
    yield 2
    script.block.act = nn.SiLU()
    yield 2
    script.block.act.__class__ = nn.Sigmoid


@followed(exclusive=True)
def model_grown_by_a_block(script):
    yield 2
    script.model.layers.append(Block())
    script.optimizer.add_param_group({"params": script.model.layers[-1].parameters(), "lr": 0.02})


@followed(exclusive=True)
def layer_widened_in_place(script):
    up, down = script.block.up, script.block.down
    yield 2
    for parameter, dim in ((up.weight, 0), (up.bias, 0), (down.weight, 1)):
        parameter.data = torch.cat([parameter.data, parameter.data / 2], dim)
        script.optimizer.state.pop(parameter)


@followed
def modules_reordered(script):
    pair = script.append(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()))
    yield 2
    pair[0], pair[1] = pair[1], pair[0]


@followed
def submodule_shadowed(script):
    layer = script.layer(act=nn.Tanh())(lambda self, h: self.act(h))
    yield 2
    vars(layer)["act"] = torch.sigmoid


@followed(exclusive=True)
def weights_tied_then_untied(script):
    first, second = (layer.up for layer in script.model.layers)
    yield 2
    second.weight = first.weight
    yield 2
    second.weight = nn.Parameter(first.weight.detach().clone())
    script.optimizer.add_param_group({"params": [second.weight]})


@refusable(r"up\.weight", exclusive=True)
def weights_tied_through_data(script):
    first, second = (layer.up for layer in script.model.layers)
    yield 2
    second.weight.data = first.weight.data


@refusable(r"window|\.whole")
def buffer_written_through_a_stored_view(script):
    whole = nn.Buffer(torch.ones(2, WIDTH))

    @script.layer(whole=whole, window=whole[0])
    def layer(self, h):
        self.window.mul_(0.9)
        return h * self.whole.mean(0)

    yield 2
    layer.window = layer.whole[1]


@followed(alone=True)
def converted_to_double(script):
    script.optimizer = torch.optim.SGD(script.model.parameters(), lr=0.1)
    yield 2
    script.model.double()
    script.batch = lambda step: {name: value.double() for name, value in points(step).items()}


@followed(exclusive=True)
def frozen_then_thawed(script):
    """The thawed layer's count of steps lags behind the others'."""
    script.optimizer = adamw(script.model)
    yield 2
    script.block.requires_grad_(False)
    yield 2
    script.block.requires_grad_(True)


@followed
def thawed_later(script):
    script.model.stem.weight.requires_grad = False
    yield 3
    script.model.stem.weight.requires_grad = True


@followed(exclusive=True)
def halves_trained_in_turn(script):
    for step in range(STEPS):
        for index, layer in enumerate(script.model.layers):
            layer.requires_grad_(index == step % 2)
        yield 1


@followed(exclusive=True)
def modes_switched(script):
    script.layer(drop=nn.Dropout(1.0))(lambda self, h: h + self.drop(h) / 2)
    script.model.eval()
    yield 0
    script.model.train()
    yield 2
    script.model.eval()
    yield 2
    script.model.train()


@followed(mixes_rows=True)
def batch_norm_frozen(script):
    norm = script.batch_norm()
    yield 2
    norm.eval()
    yield 2
    norm.train().reset_running_stats()


@followed(exclusive=True)
def train_overridden(script):
    class Damped(nn.Module):
        gain = 1.0

        def train(self, mode=True):
            self.gain = 1.0 if mode else 0.5
            return super().train(mode)

        def forward(self, h):
            return h * self.gain

    script.append(Damped())
    yield 2
    script.note("damped evaluation", script.trainer.evaluate(**points(100)))
    yield 2
    script.model.eval()


@followed
def forward_hook_added_and_removed(script):
    yield 2
    with script.model.stem.register_forward_hook(lambda module, inputs, output: output / 2):
        yield 2


@followed(alone=True)
def hooks_on_the_root_module(script):
    def smooth(module, inputs, keywords):
        return inputs, keywords | {"y": keywords["y"] * 0.5}

    script.model.register_forward_pre_hook(smooth, with_kwargs=True)
    yield 2
    script.model.register_forward_hook(lambda model, _, loss: loss + model.head.weight.norm())


@followed
def global_forward_hook(script):
    def damp(module, inputs, output):
        return output / 2 if isinstance(module, nn.Tanh) else None

    yield 2
    with register_module_forward_hook(damp):
        yield 2


@followed
def features_captured_by_a_hook(script):
    features = {}
    script.model.stem.register_forward_hook(lambda _, i, out: features.update(stem=out.detach()))
    for step in range(3):
        yield 2
        script.note(f"features {step}", features)


@followed(exclusive=True)
def parametrized_then_baked(script):
    yield 2
    parametrize.register_parametrization(script.block.up, "weight", nn.Softsign())
    yield 2
    parametrize.remove_parametrizations(script.block.up, "weight")


@followed(exclusive=True)
def pruned_gradually(script):
    for _ in range(2):
        yield 2
        prune.l1_unstructured(script.block.down, "weight", amount=0.25)
    yield 1
    prune.remove(script.block.down, "weight")


@followed(exclusive=True)
def weight_norm(script):
    warnings.filterwarnings("ignore", ".*weight_norm", FutureWarning)
    parametrizations.weight_norm(script.block.up)
    nn.utils.weight_norm(script.block.down)


@followed(exclusive=True)
def spectral_norm(script):
    parametrizations.spectral_norm(script.block.up)


@followed(exclusive=True)
def spectral_norm_by_a_hook(script):
    nn.utils.spectral_norm(script.block.down)


@followed
def target_network_refreshed(script):
    online = nn.Linear(WIDTH, WIDTH)

    @script.layer(online=online, target=copy.deepcopy(online).requires_grad_(False))
    def layer(self, h):
        return h + self.online(h) - self.target(h)

    for _ in range(2):
        yield 2
        layer.target.load_state_dict(online.state_dict())


@followed(exclusive=True)
def two_trainers_in_turn(script):
    yield 0
    other_optimizer = sgd(script.block)
    other = script.parallelize(other_optimizer)
    for step in range(3):
        yield 2
        script.note(f"other loss {step}", other.step(**points(100 + step)))
    script.note("other optimizer", other_optimizer.state_dict())


@followed(exclusive=True)
def trainer_made_again(script):
    """The first trainer is left open, as when a notebook's cell runs twice."""
    yield 3
    script.plan = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}, "seed": 0}
    script.trainer = script.parallelize(script.optimizer)
