"""Builds a causal language model of `transformers` at a tiny size, from its default settings.

Sizes shrink by the names of their settings. A model keeps one layer of each kind that it has, so a
hybrid has both attention and its recurrent layer, and a mixture has both dense and sparse layers.
"""

import dataclasses
from typing import Any

import torch
import transformers as hf

Settings = dict[str, Any]

VOCABULARY = 64
_NAMES_BY_SIZE = {
    1: """n_group topk_group num_expert_group first_k_dense_replace n_groups mamba_n_groups
        num_dense_layers attn_layer_offset expert_layer_offset depth num_global_layers""",
    2: """num_key_value_heads num_kv_heads kv_n_heads swa_num_key_value_heads num_query_groups
        num_experts_per_tok num_experts_per_token moe_k moe_topk moe_top_k top_k_experts
        linear_num_key_heads index_n_heads indexer_n_heads index_num_heads attn_layer_period
        expert_layer_period o_groups hc_mult hc_count hc_sinkhorn_iters zero_expert_num
        sliding_window_pattern _sliding_window_pattern global_attn_every_n_layers layer_group_size
        global_attention_every_n_layers no_rope_layer_interval n_mamba_heads heads_per_ngram
        num_global_key_value_heads index_topk_blocks index_block_size indexer_compress_ratio""",
    4: """num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads
        encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads
        swa_num_attention_heads linear_num_value_heads linear_num_heads num_experts n_routed_experts
        num_local_experts moe_num_experts sliding_window sliding_window_size attention_chunk_size
        attention_window_size window_size local_attention chunk_size mamba_chunk_size index_topk
        indexer_budget state_size ssm_state_size mamba_d_state time_step_rank mamba_dt_rank
        rotary_dim laurel_rank adapter_rank d_rel gated_norm_rank loop_gate_rank floor_scale
        prompt_length split_ngram_parts make_ngram_vocab_size_divisible_by""",
    8: """head_dim d_head dim_head d_kv kv_channels swa_head_dim global_head_dim attention_head_size
        qk_rope_head_dim qk_nope_head_dim v_head_dim linear_key_head_dim linear_value_head_dim
        linear_head_dim mamba_n_heads mamba_d_head mamba_num_heads mamba_head_dim hc_lowrank
        hidden_size_per_layer_input query_pre_attn_scalar rel_extent router_hidden_size""",
    16: """kv_lora_rank q_lora_rank o_lora_rank qk_head_dim index_head_dim indexer_head_dim
        moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        shared_experts_intermediate_size moe_shared_expert_intermediate_size expert_ffn_hidden_size
        pronunciation_embed_dim shape_embed_dim prompt_mid_dim block_multiple_of""",
    32: """hidden_size d_model n_embd emb_dim embed_dim embedding_dim embedding_size lru_width
        input_embedding_size output_embedding_size word_embed_proj_dim attention_hidden_size
        hidden_size_global out_hidden_size ple_embed_dim dim_model_base vision_output_dim
        projector_input_dim projector_output_dim output_channels
        adapter_input_size adapter_in_dim adapter_out_dim""",
    48: """intermediate_size intermediate_size_mlp dense_intermediate_size ffn_dim ffn_hidden_size
        first_dense_intermediate_size mlp_only_intermediate_size decoder_ffn_dim encoder_ffn_dim
        d_ff dff dim_ff d_inner feed_forward_size mlp_dim""",
    VOCABULARY: """vocab_size vocab_size_per_layer_input decoder_vocab_size unpadded_vocab_size
        audio_vocab_size pronunciation_vocab_size shape_vocab_size encoder_hash_byte_group_vocab
        ngram_vocab_size_base max_position_embeddings n_positions n_ctx max_seq_len context_length
        max_target_positions original_max_position_embeddings mamba_d_ssm""",
}
_SIZES = {name: size for size, names in _NAMES_BY_SIZE.items() for name in names.split()}
_DEPTHS = """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks
    num_decoder_layers num_encoder_layers conf_num_hidden_layers num_layers_per_stack"""
# The settings of single families that the general rules would leave inconsistent.
_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
_ROPE = {"rope_type": "default", "rope_theta": 1e4}
_SPECIAL: dict[str, Settings] = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROPE | {"mrope_section": [2, 1, 1]}}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "clip_qkv": 8.0, "rope_theta": 1e4}},
    "deepseek_v2": _EXPERTS,
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 1}
    | {"num_hidden_layers": 3, "layer_types": None},
    "dots1": _EXPERTS,
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": _HYBRID,
    "hrm_text": {"num_layers_per_stack": None},
    "kolibri1_1": {
        "head_dim": 16,
        "index_layers": [1],
        "kv_source_layers": [0, 1],
        "mlp_only_layers": [0],
    },
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8},
    "qwen4_exp_text": {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
    | {"indexer_budget": 4, "indexer_compress_ratio": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_shape": [2, 4], "axial_pos_embds_dim": [16, 16]}
    | {"attn_layers": ["local", "local"]},
    "xlstm": {"qk_dim_factor": 1.0, "use_cache": False},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "attention_hidden_size": 64,
        "attention_head_dim": 16,
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
    },
    "zaya": {"num_experts_per_tok": 1},
}


def tiny_settings(default: hf.PreTrainedConfig) -> Settings:
    fields = {field.name for field in dataclasses.fields(default)}
    fields |= {default.attribute_map.get(name, name) for name in fields}
    own = {name: value for name, value in vars(default).items() if name in fields}
    depth = next((own[name] for name in _DEPTHS.split() if own.get(name)), 0)
    per_layer = {
        name: value for name, value in own.items() if type(value) is list and len(value) == depth
    }
    kinds = [[str(x[i]) for x in per_layer.values() if type(x[i]) is str] for i in range(depth)]
    kept = sorted({kinds.index(kind) for kind in kinds})
    kept = kept if len(kept) > 1 else [0, depth - 1]
    settings: Settings = {}
    for name, value in own.items():
        if isinstance(value, hf.PreTrainedConfig):
            inner = {key: x for key, x in value.to_dict().items() if key != "per_layer_config"}
            settings[name] = inner | tiny_settings(value)
        elif name in per_layer:
            settings[name] = [_SIZES.get(name.removesuffix("_per_layer"), value[i]) for i in kept]
        elif name in _DEPTHS.split() and value:
            settings[name] = len(kept)
        elif name in _SIZES and (value or name in ("head_dim", "num_key_value_heads")):
            settings[name] = _SIZES[name]
        elif name.endswith(("_token_id", "_token_index")) and value is not None:
            settings[name] = 1 if name == "pad_token_id" else 2
        elif any(word in name for word in ("drop", "jitter")) and type(value) is float:
            settings[name] = 0.0
    if default.model_type.startswith("gemma4"):
        settings["global_head_dim"] = _SIZES["head_dim"]
    if "qk_rope_head_dim" in settings:
        settings["num_key_value_heads"] = _SIZES["num_attention_heads"]
    if "is_decoder" in own:
        settings["is_decoder"] = True
    return settings | _SPECIAL.get(default.model_type, {})


def tiny_model(family: str) -> torch.nn.Module:
    """The model has no dropout, whose random numbers would differ from PyTorch's."""
    settings = tiny_settings(hf.AutoConfig.for_model(family))
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, **settings)
    model: torch.nn.Module = hf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    return model.train()
