"""Correct: also has a __main__ block that reads a JSON case from stdin."""

import json
import sys

import numpy as np


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        X = np.array(X, dtype=float)
        T, d = X.shape
        mixed = X @ np.hstack([W_Q, W_K, W_V]) + np.hstack([b_Q, b_K, b_V])
        q, k, v = mixed.reshape(T, 3, h, d // h).transpose(1, 2, 0, 3)
        s = q @ k.transpose(0, 2, 1) / np.sqrt(d // h)
        e = np.exp(s - s.max(2, keepdims=True))
        return (np.hstack(e @ v / e.sum(2, keepdims=True)) @ W_O + b_O).tolist()


if __name__ == "__main__":
    case = json.loads(sys.stdin.read())
    print(json.dumps(Solution().multi_head_attention(**case)))
