"""A plan that cannot work on a model is refused, with the cause and the nearest valid name."""

import pytest
from torch import nn

from commands import ToolError
from estimates import Estimator, styled, zero
from expressions import cases
from models import Mixture, Regression, regression_batches, token_batches

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    return Estimator(Mixture(), token_batches(rows=6)[0], tmp_path_factory.mktemp("mixture"))


def with_styles(styles, **more):
    return {"mesh": {"mp": 2}, "mp_config": styled(styles), **more}


@cases(
    recompute=(
        {"recompute": "layer.*"},
        '"layer.*" matches no module\nnote: did you mean "layers.*"?',
    ),
    exclude_layer=(
        {"mesh": {"dp": 2}, "dp_config": zero(1, exclude_layer="heads")},
        '"heads" matches no module or parameter\nnote: did you mean "head"?',
    ),
    experts=(
        {"mesh": {"ep": 2}, "ep_config": {"experts": "layers.*.expert"}},
        'did you mean "layers.*.experts"?',
    ),
    uneven_experts=(
        {"mesh": {"ep": 4}, "ep_config": {"experts": "layers.*.experts"}, "micro_batches": 2},
        "the 4 ranks of dp, sharding and ep need equal shares of the batch, but it has 6 rows",
    ),
    a_collectives_style=(
        with_styles({"head": "colwise", "layers.*.expert": "moe_tp_experts"}),
        '"layers.*.expert" matches no module',
    ),
    sequence_style=(
        with_styles({"head.weight": "sequence_parallel_end"}),
        '"head.weight" matches no module',
    ),
    no_activation=(
        with_styles({"embed": "sequence_parallel_end"}),
        '"embed" is sequence_parallel_end, but "embed" takes no activation with a sequence',
    ),
    sequence_dim=(
        with_styles({"head": "sequence_parallel_end"}, sequence_dim=3),
        "sequence_dim is 3, but an activation has only 3 dims",
    ),
    parts=(
        with_styles({"head": {"style": "packed_colwise", "parts": 3}}),
        '"head" is packed_colwise in 3 parts, but "head.bias" has 61 features',
    ),
    two_styles_in_a_list=(
        with_styles({"head": ["colwise", "rowwise"]}),
        '"head" makes "head.bias" colwise, and "head" makes it rowwise',
    ),
    two_numbers_of_parts=(
        with_styles({"layers.*.router": "colwise", "layers.1.router.weight": "packed_colwise"}),
        '"layers.*.router" makes "layers.1.router.weight" colwise, and "layers.1.router.weight" '
        "makes it packed_colwise in 2 parts",
    ),
    two_sequence_styles=(
        with_styles({"layers.*": "sequence_parallel_enable", "layers.1": "sequence_parallel_end"}),
        '"layers.*" makes "layers.1" sequence_parallel_enable, and "layers.1" makes it '
        "sequence_parallel_end",
    ),
)
def test_a_plan_is_refused(estimate, case):
    plan, message = case
    with pytest.raises(ToolError, match=r"plan\.json") as refusal:
        estimate(**plan)
    assert message in str(refusal.value)


def test_sep_needs_a_sequence(tmp_path):
    batch = {name: rows[:, :1] for name, rows in regression_batches()[0].items()}
    model = Regression(nn.Linear(1, 1))
    with pytest.raises(ToolError, match="no input has a dim 1 to split"):
        Estimator(model, batch, tmp_path)(mesh={"sep": 2})


def test_a_gain_has_no_input_features(tmp_path):
    estimate = Estimator(
        Regression(nn.Linear(6, 3), nn.RMSNorm(3)), regression_batches()[0], tmp_path
    )
    estimate(**with_styles({"layers.0.*": "rowwise"}))
    with pytest.raises(ToolError, match="is not a linear layer"):
        estimate(**with_styles({"layers.1.weight": "rowwise"}))
