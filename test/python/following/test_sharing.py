"""Which tensors have elements in the same memory."""

import itertools

import pytest
import torch

from distopt.torch.storage.sharing import sharing_pairs


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_views_share_exactly_if_they_have_an_element_in_common(device):
    def views(x):
        return [x[:1], x[1:], x[:, :2], x[:, 2:], x[2, 3], x.T[1], x[::2, ::3], x[1:1], x.clone()]

    *numbered, _ = (set(view.flatten().tolist()) for view in views(torch.arange(24).view(4, 6)))
    pairs = itertools.combinations(range(len(numbered)), 2)
    expected = {(i, j) for i, j in pairs if numbered[i] & numbered[j]}
    assert set(sharing_pairs(views(torch.empty(4, 6, device=device)))) == expected
