"""Models that put an image's features in the place of some tokens."""

import pytest
import torch
import transformers as hf

import distopt
from models import VOCABULARY
from reference import assert_trains_like_pytorch, sgd
from zoo import DECODER, ENCODER

IMAGE, TEXT = 3, DECODER | {"num_hidden_layers": 2}
PLANS = [
    {"mesh": {"dp": 2, "mp": 2}},
    {
        "mesh": {"pp": 2},
        "micro_batches": 2,
        "pp_config": {"split_spec": "model.language_model.layers"},
    },
]


def tokens(starts, lengths):
    """Each row has the tokens of one image."""
    places, starts = torch.arange(12), torch.tensor(starts)[:, None]
    is_image = (starts <= places) & (places < starts + torch.tensor(lengths)[:, None])
    ids = torch.randint(IMAGE + 1, VOCABULARY, is_image.shape).masked_fill(is_image, IMAGE)
    return {"input_ids": ids, "labels": ids.masked_fill(is_image, -100)}


def llava():
    vision = hf.CLIPVisionConfig(**ENCODER | {"num_hidden_layers": 2}, image_size=8, patch_size=4)
    config = hf.LlavaConfig(
        text_config=hf.LlamaConfig(**TEXT), vision_config=vision, image_token_index=IMAGE
    )
    return hf.LlavaForConditionalGeneration(config)


def pictures(starts, lengths=(4, 4, 4, 4)):
    return tokens(starts, lengths) | {"pixel_values": torch.randn(4, 3, 8, 8)}


@pytest.mark.parametrize("plan", PLANS, ids=["sharded", "pipelined"])
def test_llava(plan):
    batches = [pictures([1, 0, 5, 2]), pictures([0, 3, 1, 1], [8, 0, 4, 4])]
    model = llava()
    model.model.vision_tower.requires_grad_("micro_batches" not in plan)
    assert_trains_like_pytorch(model, batches, **plan)


def test_llava_checks_the_number_of_image_tokens():
    model = llava()
    trainer = distopt.parallelize(model, sgd(model), pictures([1] * 4), mesh={"dp": 2})
    with trainer, pytest.raises(distopt.Error, match=r"check has failed.*modeling_llava\.py"):
        trainer.step(**pictures([1] * 4, [4, 4, 4, 3]))


def test_qwen():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    vision = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 4,
        "patch_size": 2,
    }
    vision |= {"out_hidden_size": 32, "window_size": 8, "fullatt_block_indexes": [1]}
    config = hf.Qwen2_5_VLConfig(
        text_config=TEXT | {"rope_parameters": rope}, vision_config=vision, image_token_id=IMAGE
    )

    def batch(starts, grids):
        patches = torch.tensor(grids).prod(1)
        found = tokens(starts, (patches // 4).tolist())
        return found | {
            "pixel_values": torch.randn(int(patches.sum()), 24),
            "image_grid_thw": torch.tensor(grids),
            "mm_token_type_ids": (found["input_ids"] == IMAGE).int(),
            "attention_mask": (torch.arange(12) < torch.tensor([[12], [10]])).long(),
        }

    wide, tall = [[1, 4, 6], [1, 2, 4]], [[1, 6, 4], [1, 2, 4]]
    batches = [batch([1, 4], wide), batch([3, 0], wide), batch([3, 0], tall)]
    model = hf.Qwen2_5_VLForConditionalGeneration(config)
    assert_trains_like_pytorch(model, batches, mesh={"dp": 2, "mp": 2})
