"""Right, under --causal: a PyTorch module with grouped queries, RoPE and a cache."""

import torch
from torch import nn


def rotate(x, start):
    T, d_k = x.shape[-2:]
    angles = torch.outer(torch.arange(start, start + T), 10000 ** (-torch.arange(0, d_k, 2) / d_k))
    cos, sin, (front, back) = angles.cos(), angles.sin(), x.chunk(2, dim=-1)
    return torch.cat([front * cos - back * sin, front * sin + back * cos], dim=-1)


class Attention(nn.Module):
    def __init__(self, d_model, n_heads, n_kv_heads):
        super().__init__()
        self.d_k, self.group = d_model // n_heads, n_heads // n_kv_heads
        self.wq, self.wo = (nn.Linear(d_model, d_model, bias=False) for _ in range(2))
        self.wk, self.wv = (nn.Linear(d_model, n_kv_heads * self.d_k, bias=False) for _ in range(2))

    def forward(self, x, past_kv=None):
        B, T, _ = x.shape
        layers = self.wq, self.wk, self.wv
        q, k, v = (layer(x).view(B, T, -1, self.d_k).transpose(1, 2) for layer in layers)
        seen = 0 if past_kv is None else past_kv[0].shape[2]
        q, k = rotate(q, seen), rotate(k, seen)
        if past_kv is not None:
            k, v = torch.cat([past_kv[0], k], dim=2), torch.cat([past_kv[1], v], dim=2)
        keys, values = (m.repeat_interleave(self.group, dim=1) for m in (k, v))
        scores = q @ keys.mT / self.d_k**0.5
        future = torch.ones(T, seen + T, dtype=torch.bool).triu(seen + 1)
        weights = scores.masked_fill(future, -torch.inf).softmax(dim=-1)
        return self.wo((weights @ values).transpose(1, 2).reshape(x.shape)), (k, v)
