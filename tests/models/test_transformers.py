"""Built layers from `transformers`, which is an independent oracle for every variant."""

from importlib import import_module

import pytest

from mha_judge import check

QUICK = {"group": ["sample", "form"], "case": ["edge/odd_sizes", "numeric/exp_overflows"]}
SIZES = {"hidden_size": 32, "num_attention_heads": 4}
GROUPED = {**SIZES, "num_key_value_heads": 2, "head_dim": 8}
LATENT = {**SIZES, "num_key_value_heads": 4, "kv_lora_rank": 12, "q_lora_rank": 20}
LATENT.update(qk_rope_head_dim=4, qk_nope_head_dim=10, v_head_dim=6)
LLM = "causal rope groups cache"
# The family, its layer, its configuration, their arguments, and what it must be tested on.
FAMILIES = [
    ("clip", "CLIPAttention", "CLIPTextConfig", SIZES, "mask"),
    ("siglip", "SiglipAttention", "SiglipVisionConfig", SIZES, "mask"),
    ("bert", "BertSelfAttention", "BertConfig", SIZES, "mask"),
    ("roberta", "RobertaSelfAttention", "RobertaConfig", SIZES, "mask"),
    ("distilbert", "DistilBertSelfAttention", "DistilBertConfig", {"dim": 32, "n_heads": 4}, ""),
    ("gpt2", "GPT2Attention", "GPT2Config", {"n_embd": 32, "n_head": 4}, "causal cache"),
    ("opt", "OPTAttention", "OPTConfig", SIZES, "causal cache"),
    ("gpt_neox", "GPTNeoXAttention", "GPTNeoXConfig", SIZES, "causal rope cache"),
    ("llama", "LlamaAttention", "LlamaConfig", GROUPED, LLM),
    ("mistral", "MistralAttention", "MistralConfig", GROUPED, LLM),
    ("qwen2", "Qwen2Attention", "Qwen2Config", GROUPED, LLM),
    ("gemma", "GemmaAttention", "GemmaConfig", GROUPED, LLM),
    ("phi3", "Phi3Attention", "Phi3Config", {**GROUPED, "pad_token_id": 0}, LLM),
    ("cohere", "CohereAttention", "CohereConfig", GROUPED, LLM),
    (
        "gpt_bigcode",
        "GPTBigCodeAttention",
        "GPTBigCodeConfig",
        {"n_embd": 32, "n_head": 4},
        "cache",
    ),
    # These are judged on their own weights.
    ("qwen3", "Qwen3Attention", "Qwen3Config", GROUPED, f"core {LLM}"),
    ("qwen3_next", "Qwen3NextAttention", "Qwen3NextConfig", GROUPED, f"core {LLM}"),
    ("olmo2", "Olmo2Attention", "Olmo2Config", GROUPED, f"core {LLM}"),
    ("gemma2", "Gemma2Attention", "Gemma2Config", GROUPED, "core mask rope groups cache"),
    ("deepseek_v2", "DeepseekV2Attention", "DeepseekV2Config", LATENT, "core causal rope cache"),
    ("deepseek_v3", "DeepseekV3Attention", "DeepseekV3Config", LATENT, "core causal rope cache"),
]


def built(family, layer, config, sizes):
    module = import_module(f"transformers.models.{family}.modeling_{family}")
    # Only its eager attention has the soft cap.
    config = getattr(module, config)(
        **sizes, attn_implementation="eager" if family == "gemma2" else "sdpa"
    )
    kind = getattr(module, layer)
    try:
        return kind(config, layer_idx=0)
    except TypeError:
        return kind(config)


@pytest.mark.parametrize("row", FAMILIES, ids=lambda row: row[0])
def test_a_layer_is_accepted_and_its_spoilt_twin_is_not(row, monkeypatch):
    monkeypatch.setattr("mha_judge.diagnosis.diagnose.diagnose", lambda *_, **__: [])  # for speed
    layer, features = built(*row[:4]), set(row[4].split())
    report = check(layer, **QUICK)
    assert report.accepted, report
    assert features <= {one.name for one in report.features}, report
    [scale] = [name for name in ("scaling", "scale") if hasattr(layer, name)]
    setattr(layer, scale, 1.2 * getattr(layer, scale))
    assert not check(layer, group="sample", case="random/*").accepted
