"""Scripts that read the model during the run, or hold an alias of one of its tensors."""

import copy
import io
import pickle
import random

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.optim import swa_utils

from habit import STEPS, followed, points, ramp


@followed
def validated_eagerly(script):
    for step in range(STEPS):
        yield 1
        with torch.no_grad():
            script.note(f"validation {step}", script.model(**points(100)))


@followed(mixes_rows=True)
def validated_by_the_trainer(script):
    script.batch_norm()
    for round_ in range(2):
        yield 2
        script.note(f"evaluation {round_}", script.trainer.evaluate(**points(100)))


@followed
def saliency_taken_eagerly(script):
    yield 2
    batch = points(100)
    loss = script.model(x=batch["x"].requires_grad_(), y=batch["y"])
    script.note("saliency", torch.autograd.grad(loss, [batch["x"]]))


@followed
def weights_logged(script):
    """Each way of reading is the first read after some step, so none relies on another's fetch."""
    readers = (
        lambda p: p.norm().item(),
        lambda p: p.tolist(),
        lambda p: torch.stack([p, p]),
        lambda p: p.data.cpu().numpy(),
        lambda p: torch.add(input=torch.ones(()), other=p),
        lambda p: np.from_dlpack(p.detach()),
    )
    for step, read in enumerate(readers):
        yield 1
        script.note(f"log {step}", read(script.model.head.weight))


@followed
def storage_read(script):
    yield 2
    script.note("storage", torch.empty(0).set_(script.model.stem.weight.untyped_storage()))


@followed(exclusive=True)
def saved_to_files(script):
    yield 2
    file = io.BytesIO()
    torch.save([script.model.state_dict(), script.optimizer.state_dict()], file)
    yield 2
    data = safetensors.torch.save(script.model.head.state_dict())
    yield 1
    script.note("torch.save", torch.load(io.BytesIO(file.getvalue())))
    script.note("safetensors", safetensors.torch.load(data))


@followed(alone=True)
def model_pickled(script):
    yield 2
    data = pickle.dumps((script.model, script.optimizer))
    yield 2
    model, optimizer = pickle.loads(data)
    script.note("unpickled", [model(**points(100)), optimizer.state_dict()])


@followed(alone=True)
def copy_trained_apart(script):
    yield 2
    model, optimizer = copy.deepcopy((script.model, script.optimizer))
    yield 1
    model(**points(100)).backward()
    optimizer.step()
    yield 1
    script.note("copy", [model.state_dict(), optimizer.state_dict()])


@followed(exclusive=True)
def averaged_copy(script):
    average = swa_utils.get_ema_multi_avg_fn(0.5)
    yield 0
    copied = swa_utils.AveragedModel(script.block.up, multi_avg_fn=average)
    for _ in range(STEPS):
        yield 1
        copied.update_parameters(script.block.up)
    script.note("average", copied.state_dict())


@followed
def best_state_restored(script):
    yield 2
    best = copy.deepcopy(script.model.head.state_dict())
    yield 2
    script.model.head.load_state_dict(best)


@followed
def state_dict_held(script):
    """A state_dict aliases the weights, so it shows later steps too."""
    early = script.model.stem.state_dict()
    yield 2
    script.note("early state_dict", early)
    late = script.model.head.state_dict()
    yield 2
    script.note("late state_dict", late)
    yield 1
    late["weight"].mul_(0.5)


@followed
def data_alias_held(script):
    yield 1
    alias = script.model.head.weight.data
    yield 2
    script.note("data alias", alias)
    yield 1
    alias.mul_(0.5)


@followed
def numpy_alias_held(script):
    array = script.model.stem.weight.detach().numpy()
    yield 2
    script.note("array alias", array)
    yield 2
    array[1] = 0.25


@followed
def view_held(script):
    yield 1
    column = script.model.head.weight.detach().T[2]
    yield 2
    column += 0.5
    yield 1
    script.note("column", column)


@followed
def buffer_alias_held(script):
    @script.layer(seen=nn.Buffer(torch.zeros(())))
    def layer(self, h):
        self.seen.add_(1)
        return h * (1 / self.seen)

    array = layer.seen.numpy()
    yield 3
    script.note("seen", array)
    array[...] = 0


@followed
def distance_from_the_start_logged(script):
    parameters = list(script.model.stem.parameters())
    start = parameters_to_vector(parameters).detach()
    yield 3
    script.note("distance", torch.dist(parameters_to_vector(parameters), start))


@followed
def read_in_inference_mode(script):
    yield 2
    with torch.inference_mode():
        script.note("inference", script.model.head(ramp()).tolist())


@followed(alone=True)
def host_generators_used_by_the_loop(script):
    """Neither a capture nor a step may advance or rewind the generators that shuffle the data."""
    layer = script.scale(lambda self: 0.5 if self.damped else 1.0, damped=False)
    for step in range(STEPS):
        script.note(f"draws {step}", [random.random(), np.random.rand()])
        layer.damped = step > 2
        yield 1


@followed(exclusive=True)
def smaller_last_batch_after_an_edit(script):
    layer = script.scale(lambda self: self.gain, gain=1.0)
    script.batch = lambda step: points(step, 9) if step % 3 == 2 else points(step)
    yield 3
    layer.gain = 0.5
    script.model.head.weight.data.mul_(0.5)


@followed
def layer_built_around_a_trained_weight(script):
    yield 2
    table = nn.Embedding.from_pretrained(script.model.head.weight)
    script.note("rows", [table(torch.tensor([2, 0])), table.weight.requires_grad])
    yield 2
    script.note("later rows", table(torch.tensor([2, 0])))
