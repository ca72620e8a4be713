# FLAGS: --causal
import torch


def sliding_window_attention(q, k, v, window_size):
    T, d = q.shape[-2:]
    scores = torch.einsum("bhid,bhjd->bhij", q, k) * d**-0.5
    distance = torch.arange(T)[:, None] - torch.arange(T)[None, :]
    allowed = (distance >= 0) | (distance < window_size)  # FAULT
    scores = scores.masked_fill(~allowed, float("-inf"))
    weights = torch.softmax(scores, dim=-1)
    return torch.einsum("bhij,bhjd->bhid", weights, v)
