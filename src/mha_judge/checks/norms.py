"""A part that is named as an RMS or layer norm must be one, whatever its gains and shifts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import TORCH
from ..attention.problem import Array
from ..attention.recipes import head_counts
from ..calling.call import Ready
from ..calling.properties import Found, fault, held
from ..core.subject import OnOwnWeights
from ..messages import Message
from ..source import names
from .check import check
from .core import of_a_sound_core

PLAIN_NORM = "(?!.*(?:partial|gate|ada|cond|dyn|batch)).*(?:rms|layer)norm(?:ali[sz]ation)?"
SAMPLES = 6  # two for a gain and a shift, and the rest to test them
SIZES = 10, 100  # of its inputs, beside which no epsilon counts
CLOSE = 0.01  # of its largest output
FORMULA = Message(
    "an RMS norm divides by the root of the mean square along the last axis, and a layer norm "
    "first takes off the mean."
)


@check("norm", Message("an RMS or layer norm divides each vector by its own size"))
@of_a_sound_core
def norms_are_norms(subject: OnOwnWeights) -> Found | None:
    samples = _samples(subject)
    for name, (inputs, outputs) in samples.items():
        if not any(_differ_by_a_gain(outputs, normed) for normed in _normed(inputs)):
            seen = Message("{layer} is no RMS or layer norm of each vector", layer=name)
            return fault(seen, "scores", FORMULA)
    return held() if samples else None


def _samples(subject: OnOwnWeights) -> dict[str, tuple[Array, Array]]:
    """Inputs and outputs of each norm that runs, in the shape that the layer gives it."""
    shapes: dict[Any, tuple[int, ...]] = {}
    found: dict[str, tuple[Array, Array]] = {}

    def note(part: Any, given: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
        is_plain = len(given) == 1 and not keywords and TORCH.owns(result)
        if is_plain and result.shape[-1] != subject.core.T:  # or its columns lie on another axis
            shapes[part] = tuple(given[0].shape)

    def drive(ready: Ready) -> Any:
        parts = TORCH.named_parts(ready.built)
        for part in parts.values():
            if names.is_named(type(part).__name__, PLAIN_NORM):
                part.register_forward_hook(note, with_kwargs=True)
        result = ready.run()
        for name, part in parts.items():
            if part in shapes:
                inputs = _inputs(shapes[part])
                outputs = [TORCH.numbers(part(TORCH.converted(x))) for x in inputs]
                found[name] = inputs, np.array(outputs)
        return result

    subject.driven_by(drive).attempt(subject.probe)
    return {name: (x, y) for name, (x, y) in found.items() if x.shape == y.shape}


def _inputs(shape: tuple[int, ...]) -> Array:
    random = np.random.RandomState(0)
    sizes = random.uniform(*SIZES, (SAMPLES, *shape[:-1], 1))
    return np.asarray(sizes * random.standard_normal((SAMPLES, *shape)))


def _normed(inputs: Array) -> Iterator[Array]:
    """By each norm that it may be. It may take each head apart, or all of a token's together."""
    *_, rows, width = inputs.shape
    for length in (*reversed(head_counts(width)[1:]), rows * width):
        vectors = inputs.reshape(-1, length)
        for centred in (vectors, vectors - vectors.mean(axis=1, keepdims=True)):
            sizes = np.sqrt((centred**2).mean(axis=1, keepdims=True))
            yield (centred / sizes).reshape(inputs.shape)


def _differ_by_a_gain(outputs: Array, normed: Array) -> bool:
    """Whether one gain and one shift for each place turn every sample into its output."""
    y, x = outputs - outputs.mean(axis=0), normed - normed.mean(axis=0)
    gains = (x * y).sum(axis=0) / np.maximum((x * x).sum(axis=0), 1e-12)
    return bool(np.abs(y - gains * x).max() <= CLOSE * np.abs(outputs).max())
