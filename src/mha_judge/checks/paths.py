"""A switch for another path to the same answer, such as a fused kernel or absorbed weights."""

from __future__ import annotations

from collections.abc import Iterator

from ..arrays import TORCH
from ..arrays.slots import weight_slots
from ..attention.problem import Problem
from ..calling.form import phrase
from ..calling.properties import Found, fault, held, unknown, worst
from ..core.crashes import fails_on_shapes
from ..inference.causality import takes_a_mask
from ..inference.prober import Tried
from ..inference.subject import Subject
from ..messages import Message
from ..source import names
from ..variants import cache, mask
from ..variants.parameters import Parameter, Suppliers
from .check import check
from .switches import Position, crash_in, own_methods, positions

ABSORBS = "(?:weight|matrix)?absor[bp](?:ed|tion)?(?:weights?)?"
KERNELS = "(?:torch)?(?:flash|sdpa|fused(?=att)|naive|eager|manual)(?:attn|attention)?"
OTHER_PATH = f"(?:use|with|do|enable)?(?:{ABSORBS}|{KERNELS})"
CHOOSES_A_PATH = "(?:attn|attention|mla)?(?:impl(?:ementation)?|backend|kernel|mode|type|method)"
PREPARES = "absor[bp]|fuse|merge|precompute"
WANTS_MORE = Message("with {switch} it needs something that the judge did not give it")


@check("other_path", Message("each of its paths gives the same answer"))
def each_path_gives_the_same_answer(subject: Subject) -> Found | None:
    found, tested = list[Found](), list[str]()
    for position in positions(subject, OTHER_PATH):
        if isinstance(position.value, str) and not _chooses_a_path(subject, position.switch):
            continue
        usual = subject.attempt(_plain(subject))
        other = subject.attempt(_plain(subject), position.suppliers)
        is_the_usual_path = other.lines == usual.lines and not other.differs_from(usual)
        if is_the_usual_path or not usual.right:
            continue
        if reason := _obstacle(subject, position, usual, other):
            found.append(unknown(reason.filled(switch=str(position))))
        elif other.output is None:
            if crashed := _own_crash(subject, position):
                return crash_in(subject, position, crashed)
            found.append(unknown(WANTS_MORE.filled(switch=str(position))))
        elif seen := _disagreement(subject, position):
            found.append(seen)
        else:
            tested.append(position.switch.name)
    return worst(found) or (held(varied=tested) if tested else None)


def _chooses_a_path(subject: Subject, switch: Parameter) -> bool:
    """A word such as "naive" may also choose a rotation, or stand against a sparse attention."""
    given = getattr(subject.suppliers().get(switch), "constant", None)
    usual = given if isinstance(given, str) else switch.default
    is_among_paths = not isinstance(usual, str) or names.is_named(usual, OTHER_PATH)
    return switch.is_named(CHOOSES_A_PATH) and is_among_paths


def _plain(subject: Subject) -> Problem:
    return subject.probe.adding(*subject.task.always)


def _obstacle(subject: Subject, position: Position, usual: Tried, other: Tried) -> Message | None:
    """Why the two paths need not agree in the calls that the judge makes."""
    if other.right and not other.differs_from(usual):
        return None
    if _weights(subject, other) != _weights(subject, usual):
        return Message("with {switch} it has other weights")
    idle = (method.name for method in own_methods(subject) if method.name not in other.functions)
    if position.means(f".*{ABSORBS}") and any(
        names.is_named(n, f".*(?:{PREPARES}).*") for n in idle
    ):
        return WANTS_MORE
    if other.output is None:
        return None
    if takes_a_mask(subject) and not other.differs_from(usual, -1):  # the last token sees all
        return Message("with {switch} and no mask, its tokens see other keys")
    return None


def _weights(subject: Subject, tried: Tried) -> dict[str, tuple[int, ...]]:
    held = weight_slots(subject.prober.built(tried.convention))
    return {slot.path: slot.shape for slot in held if TORCH.is_parameter(slot.value)}


def _own_crash(subject: Subject, position: Position) -> Tried | None:
    """An attempt that crashes by its own fault, if no call runs on that path.

    The path may be for decoding alone, or want a GPU, a kernel or a library that is not here.
    """
    calls = [_plain(subject), _plain(subject).but(X=subject.probe.X[:1])]
    if cache.Cache.name in subject.coverage:
        calls += [_plain(subject).adding(steps) for steps in (cache.CACHED, cache.FROM_EMPTY)]
    every = [
        subject.attempt(call, {**masks, **position.suppliers})
        for call in calls
        for masks in _kinds_of_mask(subject, call)
    ]
    if not all(tried.crash and not _may_want_a_kernel(tried) for tried in every):
        return None
    return next((tried for tried in every if _is_its_own(subject, tried)), None)


def _may_want_a_kernel(tried: Tried) -> bool:
    lacks_device = tried.crash and TORCH.lacks_device(tried.crash.error)
    return bool(lacks_device or tried.refused or not all(c.has_returned for c in tried.ready_made))


def _is_its_own(subject: Subject, tried: Tried) -> bool:
    """Whether its shapes misfit, or it misspells a function. A missing name may be a library's."""
    if not tried.crash or _may_want_a_kernel(tried):
        return False
    is_misspelt = tried.crash.is_unavoidable and bool(tried.crash.missing_attribute)
    is_torch = subject.convention.library is TORCH
    return is_misspelt or (is_torch and fails_on_shapes(subject.prober, tried))


def _disagreement(subject: Subject, position: Position) -> Found | None:
    for features in [(), *subject.combinations]:
        problem = _plain(subject).adding(*features)
        if not (failed := _failure(subject, position, problem)):
            continue
        if _is_its_own(subject, failed):
            return crash_in(subject, position, failed)
        if failed.crash:
            return unknown(WANTS_MORE.filled(switch=str(position)))
        seen = Message("with {switch} it gives another output", switch=str(position))
        if features:
            seen = Message("called {how}, it gives another output with {switch}")
            seen = seen.filled(how=phrase(features), switch=str(position))
        return fault(seen, "scores", Message("both paths must give the same attention."))
    return None


def _failure(subject: Subject, position: Position, problem: Problem) -> Tried | None:
    """The attempt on that path, if it fails with every kind of mask that the usual path takes."""
    failed = None
    for masks in _kinds_of_mask(subject, problem):
        if not (usual := subject.attempt(problem, masks)).right:
            continue
        other = subject.attempt(problem, {**masks, **position.suppliers})
        if other.refused or (other.right and not other.differs_from(usual)):
            return None
        failed = failed or other
    return failed


def _kinds_of_mask(subject: Subject, problem: Problem) -> Iterator[Suppliers]:
    yield {}
    for parameter, own in subject.suppliers(mask.Mask).items():
        if own.required or own.feature in problem.features:
            kinds = mask.candidates(subject, parameter, taken=[])
            yield from ({parameter: kind} for kind in kinds if kind.feature is own.feature)
