import pytest
import torch

pytest.register_assert_rewrite("expressions", "reference")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
