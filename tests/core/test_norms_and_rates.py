"""Two things around the core that need no reference: a norm's formula, and a rotation's rates."""

import pytest

from forms import Judged, text

pytestmark = pytest.mark.torch
LATENT = "module_latent"
RMS = "x * x.pow(2).mean(-1, keepdim=True).add(1e-5).rsqrt()"
RATES = "1e4 ** (-torch.arange(0, width, 2) / width)"


def with_a_norm(formula, *changes, name="RMSNorm"):
    norm = f"""class {name}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return {formula}


class Latent"""
    return text(LATENT, f"class Latent => {norm}", f"nn.LayerNorm => {name}", *changes)


@pytest.mark.parametrize(
    "formula",
    [
        f"self.weight * {RMS}",
        f"(1 + self.weight) * {RMS}",
        "nn.functional.normalize(x, dim=-1) * x.size(-1) ** 0.5 * self.weight",
        "(x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-6) * self.weight + 0.3",
        "nn.functional.rms_norm(x.unflatten(-1, (6, -1)), [10]).flatten(-2) * self.weight",
    ],
)
def test_each_usual_norm_is_one(formula):
    judged = Judged(with_a_norm(formula), checks=["norm"])
    assert judged.verdict == "AC" and judged.ran == {"form/norm"}


@pytest.mark.parametrize(
    "slip", [("rsqrt", "sqrt"), ("pow(2)", "abs()"), (".rsqrt()", ".reciprocal()"), ("1e-5", "1e5")]
)
def test_a_wrong_formula_is_a_fault_under_the_name_of_a_norm(slip):
    formula = f"self.weight * {RMS.replace(*slip)}"
    assert Judged(with_a_norm(formula), checks=["norm"]).failed == {"form/norm"}
    assert Judged(with_a_norm(formula, name="Squash"), checks=["norm"]).verdict == "AC"


def test_a_norm_whose_result_is_thrown_away_is_named_with_its_line():
    discarded = "        if past: =>         self.norm(latent)\n        if past:"
    source = with_a_norm(
        f"self.weight * {RMS}", "self.norm(self.down(x)) => self.down(x)", discarded
    )
    judged = Judged(source, checks=["core"])
    assert judged.verdict == "WA"
    assert source.splitlines()[judged.lines[0] - 1].strip() == "self.norm(latent)"


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        (RATES.replace("1e4", "1e6"), "AC"),
        (RATES.replace("1e4", "10"), "AC"),
        (f"{RATES} / 8", "AC"),
        (f"{RATES} * torch.pi", "AC"),
        (f"{RATES} * (torch.arange(0, width, 2) < 4)", "AC"),
        (RATES.replace("-torch", "torch"), "WA"),
        (RATES.replace("(-", "-(").replace("/", "//"), "WA"),
    ],
)
def test_the_rates_must_fall(rates, verdict):
    assert Judged(text(LATENT, f"{RATES} => {rates}"), checks=["rotation"]).verdict == verdict
