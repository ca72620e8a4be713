"""A size that a constructor offers must work at other values than the cases give it."""

import pytest

from forms import Judged, text
from mha_judge import check
from support import write

pytestmark = pytest.mark.torch
CONTEXT = """
import torch
from torch import nn


class CrossAttention(nn.Module):
    def __init__(self, dim, context_dim, heads):
        super().__init__()
        self.heads = heads
        self.to_q = nn.Linear(dim, dim)
        self.to_k = nn.Linear({keys}, dim)
        self.to_v = nn.Linear({values}, dim)
        self.to_out = nn.Linear(dim, dim)

    def forward(self, x, context):
        made = self.to_q(x), self.to_k(context), self.to_v(context)
        q, k, v = (M.unflatten(-1, (self.heads, -1)).transpose(1, 2) for M in made)
        weights = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
        return self.to_out((weights @ v).transpose(1, 2).flatten(2))
"""


@pytest.mark.parametrize(
    ("keys", "values", "lines"),
    [("context_dim", "context_dim", []), ("dim", "dim", [11]), ("context_dim", "dim", [12])],
)
def test_keys_may_come_from_tokens_of_another_width(keys, values, lines):
    pytest.importorskip("torch")
    judged = Judged(CONTEXT.format(keys=keys, values=values), checks=["other_input_width"])
    assert judged.ran == {"form/other_input_width"}
    assert (judged.verdict, judged.lines) == ("RE" if lines else "AC", lines)


def test_a_width_that_all_inputs_share_is_not_that_of_the_keys():
    pytest.importorskip("torch")
    source = CONTEXT.format(keys="context_dim", values="context_dim")
    source = source.replace("to_q = nn.Linear(dim", "to_q = nn.Linear(context_dim")
    assert Judged(source.replace("context_dim", "encoder_dim")).verdict == "AC"


@pytest.mark.parametrize(("rows", "verdict"), [(":B", "AC"), (":", "RE")])
def test_a_batch_may_be_smaller_than_the_largest(rows, verdict):
    source = text(
        "module_decoder",
        "n_kv_heads): => n_kv_heads, max_batch_size, max_seq_len):",
        "self.d_k, self.group = => self.kept = torch.zeros(max_batch_size, max_seq_len, d_model)\n"
        "        self.d_k, self.group =",
        f"layers = => self.kept[{rows}, :T] = x.detach()\n        layers =",
    )
    assert Judged(source, causal=True).verdict == verdict


def test_a_fused_layer_for_keys_and_values_is_named_where_it_ignores_the_key_heads():
    source = text(
        "module_decoder",
        "self.wk, self.wv = (nn.Linear(d_model, n_kv_heads * self.d_k, bias=False) "
        "for _ in range(2)) => self.wkv = nn.Linear(d_model, 2 * d_model, bias=False)",
        "layers = self.wq, self.wk, self.wv => made = self.wq(x), *self.wkv(x).chunk(2, -1)",
        "layer(x).view => M.view",
        "layer in layers => M in made",
    )
    judged = Judged(source, checks=["key_heads"], causal=True)
    assert (judged.verdict, judged.lines) == ("RE", [19])


@pytest.mark.parametrize(
    ("width", "verdict"), [("self.key.out_features", "AC"), ("x.size(2)", "WA")]
)
def test_one_head_may_be_of_another_width_than_its_tokens(width, verdict):
    changes = "self, head_size => self, n_embd, head_size", f"self.key.out_features => {width}"
    assert Judged(text("module_heads", *changes), entry="Head").verdict == verdict


def test_a_rotation_that_the_judge_builds_is_only_as_long_as_it_needs():
    rotation = (
        "class RoPE(nn.Module):\n"
        "    def __init__(self, dim, max_seq_len=2**24):\n"
        "        super().__init__()\n"
        "        self.room = torch.ones(max_seq_len, dim)\n"
        "    def forward(self, x, at):\n"
        "        return rotate(x, at)\n"
    )
    top, layer = text("module_decoder").split("class Attention")
    layer = layer.replace("n_kv_heads):", "n_kv_heads, rope):").replace("rotate(", "self.rope(")
    layer = layer.replace("__init__()", "__init__()\n        self.rope = rope")
    path = write("attempt.py", f"{top}{rotation}class Attention{layer}")
    assert check(path, group="form").accepted
