"""Right: causal latent attention, with a norm, a separate rotary part and a cache of the latent."""

import torch
from torch import nn


def rotate(M, start):
    T, width = M.shape[-2:]
    angles = torch.arange(start, start + T)[:, None] * 1e4 ** (-torch.arange(0, width, 2) / width)
    first, second = M.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class LatentAttention(nn.Module):
    def __init__(self, d_model, n_heads, kv_lora_rank, rope_dim):
        super().__init__()
        self.h, self.d_k = n_heads, d_model // n_heads
        self.to_q = nn.Linear(d_model, n_heads * (self.d_k + rope_dim))
        self.down, self.norm = nn.Linear(d_model, kv_lora_rank), nn.LayerNorm(kv_lora_rank)
        self.to_place = nn.Linear(d_model, rope_dim)
        self.up_k, self.up_v = nn.Linear(kv_lora_rank, d_model), nn.Linear(kv_lora_rank, d_model)
        self.out = nn.Linear(d_model, d_model)

    def heads(self, M):
        return M.view(*M.shape[:2], self.h, -1).transpose(1, 2)

    def forward(self, x, past=None):
        B, T, _ = x.shape
        start = past[0].shape[1] if past else 0
        latent, place = self.norm(self.down(x)), rotate(self.to_place(x), start)
        if past:
            latent, place = torch.cat([past[0], latent], 1), torch.cat([past[1], place], 1)
        Q = self.heads(self.to_q(x))
        K = self.heads(self.up_k(latent))
        V = self.heads(self.up_v(latent))
        S = Q[..., : self.d_k] @ K.mT + rotate(Q[..., self.d_k :], start) @ place[:, None].mT
        S = S / Q.shape[-1] ** 0.5
        S = S.masked_fill(torch.ones(T, start + T).triu(start + 1).bool(), -torch.inf)
        P = S.softmax(-1)
        H = (P @ V).transpose(1, 2).reshape(B, T, -1)
        return self.out(H), (latent, place)
