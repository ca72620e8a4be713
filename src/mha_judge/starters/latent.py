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

    def forward(self, x, past=None):
        """Return (output, latent). x is (B, T, d_model), and holds only the new tokens.

        `past` is None, or the latent that the call before returned.
        """
        B, T, d_model = x.shape
        # 1. Project the new tokens down to their latents, and put the earlier ones before them.
        # 2. Make Q from the new tokens, and K and V from all the latents.
        # 3. Let each new token see itself and all before it.
        # 4. Attend in each head, put the heads side by side, and apply out_proj.
        raise NotImplementedError(f"write attention for {B} x {T} tokens of width {d_model}")
