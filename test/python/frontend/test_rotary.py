"""The rotary embeddings of transformers, on sequences within their first limit and beyond it."""

import pytest
import torch

from models import VOCABULARY, llama
from reference import assert_trains_like_pytorch

LIMIT = {"original_max_position_embeddings": 8}
VARIANTS = {
    "linear": {},
    "dynamic": {},
    "yarn": LIMIT,
    "llama3": LIMIT | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "proportional": {"partial_rotary_factor": 0.5},
    "longrope": LIMIT | {"short_factor": [1.0, 1.5] * 2, "long_factor": [2.0, 5.0] * 2},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(name):
    """Dynamic frequencies grow at 12, stay at 10 and 8, and go back at 6."""
    rope = {"rope_type": name, "rope_theta": 100.0, "factor": 2.0} | VARIANTS[name]
    limit = 8 if name == "dynamic" else 16
    model = llama(num_hidden_layers=1, max_position_embeddings=limit, rope_parameters=rope)
    ids = [torch.randint(VOCABULARY, (4, length)) for length in (6, 12, 10, 8, 6, 10)]
    batches = [{"input_ids": each, "labels": each} for each in ids]
    assert_trains_like_pytorch(model, batches, mesh={"dp": 2}, micro_batches=2)
