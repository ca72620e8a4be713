# FLAGS: --causal
import torch
from torch import nn


def rotate(x, turns):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns[:, None]).flatten(3).type_as(x)


class Attention(nn.Module):
    def __init__(self, dim, n_heads, max_batch_size=8, max_seq_len=128):
        super().__init__()
        self.head_dim = dim // n_heads
        self.wq = nn.Linear(dim, dim, bias=False)
        self.wk = nn.Linear(dim, dim, bias=False)
        self.wv = nn.Linear(dim, dim, bias=False)
        self.wo = nn.Linear(dim, dim, bias=False)
        rates = 10000.0 ** (-torch.arange(0, self.head_dim, 2) / self.head_dim)
        self.freqs_cis = torch.exp(1j * torch.outer(torch.arange(max_seq_len), rates))
        self.cache_k = torch.zeros(max_batch_size, max_seq_len, n_heads, self.head_dim)
        self.cache_v = torch.zeros(max_batch_size, max_seq_len, n_heads, self.head_dim)

    @torch.no_grad()
    def forward(self, x, start_pos=0):
        B, T, _ = x.shape
        end = start_pos + T
        q = self.wq(x).view(B, T, -1, self.head_dim)
        k = self.wk(x).view(B, T, -1, self.head_dim)
        v = self.wv(x).view(B, T, -1, self.head_dim)
        q = rotate(q, self.freqs_cis[start_pos:end])
        k = rotate(k, self.freqs_cis[start_pos:end])
        self.cache_k[:B, start_pos:end] = k
        self.cache_v[:B, start_pos:end] = v
        keys, values = self.cache_k[:B, :end], self.cache_v[:B, :end]
        scores = q.transpose(1, 2) @ keys.permute(0, 2, 3, 1) / self.head_dim**0.5
        if T > 1:
            scores = scores + torch.full((T, keys.size(1)), -torch.inf).triu(start_pos + 1)
        out = scores.softmax(dim=-1) @ values.transpose(1, 2)
        return self.wo(out.transpose(1, 2).reshape(B, T, -1))
