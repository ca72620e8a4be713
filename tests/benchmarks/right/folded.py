import torch
from torch import nn


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.n_heads = n_heads
        self.d_k = d_model // n_heads
        self.w_q = nn.Linear(d_model, d_model)
        self.w_k = nn.Linear(d_model, d_model)
        self.w_v = nn.Linear(d_model, d_model)
        self.w_o = nn.Linear(d_model, d_model)

    def fold(self, x):
        B, T, _ = x.shape
        x = x.view(B, T, self.n_heads, self.d_k).permute(0, 2, 1, 3)
        return x.reshape(B * self.n_heads, T, self.d_k)

    def forward(self, query, key, value, key_padding_mask=None):
        B, T, _ = query.shape
        q = self.fold(self.w_q(query))
        k = self.fold(self.w_k(key))
        v = self.fold(self.w_v(value))
        scores = torch.bmm(q, k.transpose(1, 2)) / self.d_k**0.5
        if key_padding_mask is not None:
            hidden = key_padding_mask.repeat_interleave(self.n_heads, dim=0)
            scores = scores.masked_fill(hidden.unsqueeze(1), -1e9)
        heads = torch.bmm(torch.softmax(scores, dim=-1), v)
        heads = heads.view(B, self.n_heads, T, self.d_k).permute(0, 2, 1, 3)
        return self.w_o(heads.reshape(B, T, -1))
