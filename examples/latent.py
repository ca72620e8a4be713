"""Latent attention: K and V both come from one narrow vector, so the cache holds only that."""

import math

import torch
from torch import nn


class LatentAttention(nn.Module):
    def __init__(self, d_model, num_heads, latent_dim):
        super().__init__()
        self.num_heads = num_heads
        self.q_proj = nn.Linear(d_model, d_model, bias=False)
        self.down = nn.Linear(d_model, latent_dim, bias=False)
        self.k_up = nn.Linear(latent_dim, d_model, bias=False)
        self.v_up = nn.Linear(latent_dim, d_model, bias=False)
        self.out_proj = nn.Linear(d_model, d_model, bias=False)

    def split(self, M):  # (B, T, d_model) -> (B, num_heads, T, d_k)
        return M.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)

    def forward(self, x, past=None):
        """x holds only the new tokens. Pass the second result back as `past`."""
        latent = self.down(x)
        if past is not None:
            latent = torch.cat([past, latent], dim=1)
        Q, K, V = (
            self.split(self.q_proj(x)),
            self.split(self.k_up(latent)),
            self.split(self.v_up(latent)),
        )

        # The scale follows a head's width, not the latent's.
        scores = Q @ K.transpose(-2, -1) / math.sqrt(Q.shape[-1])
        new, total = scores.shape[-2:]
        future = torch.ones(new, total, dtype=torch.bool).triu(total - new + 1)
        weights = scores.masked_fill(future, -math.inf).softmax(dim=-1)
        return self.out_proj((weights @ V).transpose(1, 2).flatten(2)), latent
