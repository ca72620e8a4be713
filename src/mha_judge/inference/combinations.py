"""Which of a submission's features are tested together."""

from __future__ import annotations

from itertools import combinations

from ..attention.problem import Feature
from ..calling.form import phrase
from ..messages import Message
from ..variants import VARIANTS, batch
from .subject import Subject

Features = tuple[Feature, ...]


def fair_combinations(subject: Subject) -> list[Features]:
    """Each feature alone, each pair within a batch if it takes one, and as many as go together."""
    always = (*subject.task.always, *subject.always)
    offered = [f for found in subject.coverage.values() for f in found.features if f not in always]
    others = [feature for feature in offered if feature not in batch.Batches.features]
    refused: list[Features] = []

    def is_fair(features: Features) -> bool:
        problem = subject.probe.adding(*always, *features)
        if not all(variant.allows(subject, problem) for variant in VARIANTS):
            return False
        if subject.works and subject.attempt(problem).refused:
            refused.append(features)
        return features not in refused

    pairs = _pairs(subject, others, takes_a_batch=batch.LAST in offered)
    found = [*((feature,) for feature in offered), *filter(is_fair, pairs)]
    if refused:
        name = "+".join(feature.name for feature in refused[0])
        subject.cannot_test(name, Message("it refuses to be called {how}", how=phrase(refused[0])))
    most: Features = ()
    for feature in reversed(others):
        if is_fair((feature, *most)):
            most = (feature, *most)
    return [*found, most] if len(most) > 2 else found


def _pairs(subject: Subject, features: list[Feature], takes_a_batch: bool) -> list[Features]:
    if not takes_a_batch:
        return list(combinations(features, 2))
    found: list[Features] = [(feature, batch.LAST) for feature in features]
    for pair in combinations(features, 2):
        is_in_batch = subject.probe.adding(*pair).batch_index is not None
        found.append(pair if is_in_batch else (*pair, batch.LAST))
    return found
