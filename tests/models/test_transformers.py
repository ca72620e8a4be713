"""Built layers from `transformers`, which is an independent oracle for every variant."""

from importlib import import_module

import pytest

from mha_judge import check

QUICK = {"group": ["sample", "form"], "case": ["edge/odd_sizes", "numeric/exp_overflows"]}
SIZES = {"hidden_size": 32, "num_attention_heads": 4}
GROUPED = {**SIZES, "num_key_value_heads": 2, "head_dim": 8}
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
]


def built(family, layer, config, sizes):
    module = import_module(f"transformers.models.{family}.modeling_{family}")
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
    report = check(layer, causal="causal" in features, **QUICK)
    assert report.accepted, report
    assert features <= {one.name for one in report.features}, report
    [scale] = [name for name in ("scaling", "scale") if hasattr(layer, name)]
    setattr(layer, scale, 1.2 * getattr(layer, scale))
    assert not check(layer, causal="causal" in features, group="sample", case="random/*").accepted
