"""Classification losses.

A mean is the sum of the tokens' losses divided by the count of their labels. These are separate
ops, so that the mean is over the global batch however the batch is sharded.
"""

from distopt.torch.aten.activations import log_probabilities
from distopt.torch.aten.checks import in_range, unless
from distopt.torch.aten.indexing import take_along, take_rows
from distopt.torch.aten.reductions import average
from distopt.torch.aten.registry import aten, converts, finish, widen
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size, number
from distopt.torch.ir.values import Op, Type, Value

# ATen's numbers for the reductions.
_NONE, _MEAN, _SUM = range(3)
# The limits in PyTorch's kernels for `binary_cross_entropy`.
_LOWEST_LOGARITHM, _SMALLEST_VARIANCE = -100, 1e-12
_NO_LABEL = -(2**31)


class _Labels:
    """The class of each token, and how much the token counts."""

    def __init__(self, scores: Value, ids: Value, weight: Value | None, ignore: Size) -> None:
        if not isinstance(ignore, int):
            # A loss for the place of an answer ignores the sequence's length, which may be named.
            ids, ignore = nn.select(nn.compare("eq", ids, ignore), _NO_LABEL, ids), _NO_LABEL
        self.ignore = ignore
        self.ids = in_range(ids, scores.shape[-1], "a loss", ignored=ignore)
        self._dtype = scores.dtype
        self._counts = nn.compare("ne", self.ids, ignore)
        self._weights = None if weight is None else self.masked(take_rows(weight, self.ids))

    def masked(self, losses: Value) -> Value:
        return nn.select(self._counts, losses, 0)

    def weighted(self, losses: Value) -> Value:
        return losses if self._weights is None else nn.mul(losses, self._weights)

    def reduce(self, losses: Value, reduction: int) -> Value:
        if reduction == _NONE:
            return losses
        if reduction == _SUM:
            return _sum(losses)
        if self._weights is not None:
            return nn.div(_sum(losses), _sum(self._weights))
        count = _sum(nn.convert(self._counts, self.ids.dtype))
        return nn.div(_sum(losses), nn.convert(count, self._dtype))


@converts(aten.cross_entropy_loss.default)
def cross_entropy(
    out: Type,
    logits: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Value:
    logits = _classes_last(logits)
    classes = logits.shape[-1]
    weight = weight and nn.convert(weight, logits.dtype)
    if target.dtype.is_floating_point:
        probabilities = nn.convert(_classes_last(target), logits.dtype)
        if label_smoothing:
            probabilities = nn.add(
                nn.mul(probabilities, 1 - label_smoothing), label_smoothing / number(classes)
            )
        return finish(_reduced(_soft_cross_entropy(logits, probabilities, weight), reduction), out)

    labels = _Labels(logits, nn.reshape(target, logits.shape[:-1]), weight, ignore_index)
    operands = [logits, labels.ids]
    plain = Op("cross_entropy", operands, labels.ids.shape, logits.dtype, ignore=labels.ignore)
    losses = labels.weighted(plain)
    if label_smoothing:
        uniform = labels.masked(
            _soft_cross_entropy(logits, label_smoothing / number(classes), weight)
        )
        losses = nn.add(nn.mul(losses, 1 - label_smoothing), uniform)
    return finish(labels.reduce(losses, reduction), out)


@converts(aten.nll_loss_nd.default, aten.nll_loss.default, aten.nll_loss2d.default)
def nll_loss(
    out: Type,
    scores: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Value:
    scores = _classes_last(scores)
    weight = weight and nn.convert(weight, scores.dtype)
    labels = _Labels(scores, nn.reshape(target, scores.shape[:-1]), weight, ignore_index)
    losses = labels.masked(nn.neg(take_along(scores, scores.rank - 1, labels.ids)))
    return finish(labels.reduce(labels.weighted(losses), reduction), out)


@converts(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    out: Type, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    """The value and the gradient are clamped separately, which keeps both finite at 0 and 1."""
    x, target = _probabilities(x, "input"), _probabilities(target, "target")
    fixed = nn.stop_gradient(x)
    log_yes = nn.binary("max", nn.log(fixed), _LOWEST_LOGARITHM)
    log_no = nn.binary("max", nn.log1p(nn.neg(fixed)), _LOWEST_LOGARITHM)
    losses = nn.sub(nn.mul(nn.sub(target, 1), log_no), nn.mul(target, log_yes))
    variance = nn.binary("max", nn.mul(fixed, nn.sub(1, fixed)), _SMALLEST_VARIANCE)
    slope = nn.stop_gradient(nn.div(nn.sub(fixed, target), variance))
    losses = nn.add(losses, nn.mul(nn.sub(x, fixed), slope))
    if weight is not None:
        losses = nn.mul(losses, nn.convert(weight, losses.dtype))
    return finish(_reduced(losses, reduction), out)


def _probabilities(x: Value, name: str) -> Value:
    x = widen(x)
    is_inside = nn.binary("and", nn.compare("ge", x, 0), nn.compare("le", x, 1))
    message = f"the {name} of binary_cross_entropy is not between 0 and 1"
    return unless(nn.unary("not", is_inside), x, message)


def _reduced(losses: Value, reduction: int) -> Value:
    if reduction == _MEAN:
        return average(losses, list(range(losses.rank)))
    return _sum(losses) if reduction == _SUM else losses


def _classes_last(x: Value) -> Value:
    return nn.move_last(widen(x), min(1, x.rank - 1))


def _sum(x: Value) -> Value:
    return nn.total(x, range(x.rank))


def _soft_cross_entropy(logits: Value, probabilities: nn.Operand, weight: Value | None) -> Value:
    """Each token's cross entropy against a distribution over the classes."""
    terms = nn.mul(log_probabilities(logits, logits.rank - 1), probabilities)
    return nn.neg(nn.total(terms if weight is None else nn.mul(terms, weight), [logits.rank - 1]))
