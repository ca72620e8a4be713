"""Right: a decoder's layer, whose cache serves all layers and is moved on by the model."""

import torch
from torch import nn


class AttentionCache:
    def __init__(self, n_layer, batch_size, n_heads, max_seq_len, head_dim):
        self.room = torch.zeros(n_layer, 2, batch_size, n_heads, max_seq_len, head_dim)
        self.filled = 0

    def joined(self, layer, start, k, v):
        end = start + k.size(2)
        self.room[layer, :, :, :, start:end] = torch.stack([k, v])
        return self.room[layer, :, :, :, :end]

    def advance(self, count):
        self.filled += count


class Attention(nn.Module):
    def __init__(self, d_model, n_heads, layer_idx=None):
        super().__init__()
        self.h, self.d_k, self.layer_idx = n_heads, d_model // n_heads, layer_idx
        self.qkv, self.out = nn.Linear(d_model, 3 * d_model), nn.Linear(d_model, d_model)

    def forward(self, x, cache=None):
        B, T, _ = x.shape
        q, k, v = self.qkv(x).view(B, T, 3, self.h, self.d_k).permute(2, 0, 3, 1, 4)
        if cache is not None:
            k, v = cache.joined(self.layer_idx, cache.filled, k, v)
        future = torch.ones(T, k.size(2), dtype=torch.bool).triu(k.size(2) - T + 1)
        scores = (q @ k.mT / self.d_k**0.5).masked_fill(future, -torch.inf)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
