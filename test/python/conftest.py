import gc
import os

import pytest
import torch

# A `shard_map` runs in JAX only with a device for each rank.
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
# TRL would report each trainer that it makes.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Tracing makes objects so fast that the collector would walk all of PyTorch's again and again.
gc.set_threshold(100_000)

pytest.register_assert_rewrite("expressions", "hugging_face", "reference", "meta_checks")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
