import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.h, self.d_k, self.room = n_heads, d_model // n_heads, None
        self.qkv, self.out = nn.Linear(d_model, 3 * d_model), nn.Linear(d_model, d_model)

    def setup_cache(self, max_batch_size=1, max_seq_len=2048, dtype=torch.float16):
        self.room = torch.zeros(2, max_batch_size, self.h, max_seq_len, self.d_k, dtype=dtype)
        self.filled = 0

    def forward(self, x):
        B, T, _ = x.shape
        q, k, v = self.qkv(x).view(B, T, 3, self.h, self.d_k).permute(2, 0, 3, 1, 4)
        if self.room is not None:
            start, self.filled = self.filled, self.filled + T
            self.room[:, :B, :, start : self.filled] = torch.stack([k, v])
            k, v = self.room[:, :B, :, : self.filled]
        future = torch.ones(T, k.size(2), dtype=torch.bool).triu(k.size(2) - T + 1)
        scores = (q @ k.mT / self.d_k**0.5).masked_fill(future, -torch.inf)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
