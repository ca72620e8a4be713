"""What matters only in training: dropout, and weights that an optimiser can find."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..arrays import TORCH
from ..arrays.slots import weight_slots
from ..attention.recipes import transparent
from ..calling.wiring import pieces
from ..inference.subject import Subject
from ..messages import Joined, Message
from ..variants import dropout
from .check import Counts, check

# Of the mean of 2,048 weights. Chance moves it by 0.02, and a missing division by 0.3.
MOST_DRIFT = 0.2


@check(Counts.AS_WARNING)
def dropout_drops_and_keeps_the_average(subject: Subject) -> Iterator[Message]:
    """Its draws are its own, so only their effect and their average can be checked."""
    if not (subject.works and dropout.Dropout.name in subject.coverage):
        return
    names = Joined(rate.name for rate in subject.suppliers(dropout.Rate))
    if subject.attempt(subject.probe.but(is_training=True)).right:
        warning = Message("in training, {names} = {rate} drops nothing")
    elif abs(_average_in_training(subject) - 1) >= MOST_DRIFT:
        warning = Message(
            "in training, {names} = {rate} changes the average output; keep each weight with "
            "probability 1 - rate, and divide it by 1 - rate"
        )
    else:
        return
    yield warning.filled(names=names, rate=dropout.TRAINING_RATE)


def _average_in_training(subject: Subject) -> float:
    """The mean output as a share of that in evaluation. It is 1 if that cannot be measured."""
    ones = transparent(np.ones((32, 12)), h=2).adding(*subject.probe.features)
    usual, trained = subject.attempt(ones), subject.attempt(ones.but(is_training=True))
    if usual.output is None or trained.output is None or not usual.right:
        return 1.0
    return float(trained.output.sum() / usual.output.sum())


@check(Counts.AS_WARNING)
def optimiser_sees_every_weight(subject: Subject) -> Iterator[Message]:
    layers = subject.convention.wiring.layers
    if not (subject.traits.is_module and layers):
        return
    module = subject.prober.built(subject.convention)
    seen, slots = set(map(id, TORCH.optimised(module))), weight_slots(module)
    own = [slot for layer in layers for slot in pieces(slots, layer.name)]
    if hidden := dict.fromkeys(s.path.partition(".")[0] for s in own if id(s.value) not in seen):
        warning = Message(
            "PyTorch does not see the weights in {names}, so they would never train; "
            "use nn.ModuleList or nn.Parameter"
        )
        yield warning.filled(names=Joined(hidden))
