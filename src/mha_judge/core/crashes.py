"""A layer on its own weights that crashes in every call: is that its fault, or the judge's?

It is the layer's if PyTorch refused an operation on tensors that the layer had made itself, and
does so on the same line at any size. The judge's table or mask may simply be of another kind.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from ..arrays import TORCH
from ..arrays.adapting import intercepting
from ..arrays.operations import tensors_in
from ..arrays.slots import slots
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY, random_problem
from ..calling.call import Ready
from ..calling.convention import Convention
from ..calling.form import ROOMY, Roomy
from ..calling.layouts import BATCH_FIRST, SINGLE
from ..calling.supplies import NUMBERS
from ..inference import candidates
from ..inference.doubts import may_be_misread
from ..inference.doubts.failure import Failure
from ..inference.likeliest import Progress
from ..inference.prober import Prober, Tried
from ..inference.signature import Signature, guessed
from ..source.names import INPUTS, Role
from ..variants import batch
from ..variants.cache import Filled
from ..variants.mask import Mask, Unmasked
from ..variants.parameters import Fixed, Site
from ..variants.rope import Table
from .attempts import HalfAHead

USUAL_HEAD_WIDTHS, HEADS = (64, 128), 4  # sizes that it fixes itself will suit one of these
USUAL_LENGTH, LONGEST = 128, 256  # the usual blocks divide the first
MULTIPLIES = ("matmul", "bmm", "einsum", "scaled_dot_product_attention")
OTHER_GUESSES = Fixed(34), Fixed(2)  # none of the judge's sizes


def own_crash(prober: Prober, signature: Signature, crashed: list[Tried]) -> Failure | None:
    """The attempt that its author most likely meant, if the layer is to blame."""
    layouts = dict.fromkeys(tried.convention.layout for tried in crashed)
    alike = ([tried for tried in crashed if tried.convention.layout == name] for name in layouts)
    each = [_in_float32(prober, max(some, key=Progress.of)) for some in alike]
    meant = max(each, key=lambda tried: _promise(prober, tried.convention))
    failure, furthest = Failure(prober, meant, signature), max(each, key=Progress.of)
    may_be_ours = furthest is not meant and not _is_its_own(failure._replace(tried=furthest))
    return failure if not may_be_ours and _is_its_own(failure) else None


def _in_float32(prober: Prober, tried: Tried) -> Tried:
    """Then none of its own tensors differs from the judge's in precision. It must get as far."""
    narrow = prober.attempt(tried.convention.with_form(float32=True))
    return max(narrow, tried, key=Progress.of)


def _promise(prober: Prober, convention: Convention) -> tuple[bool, Progress]:
    """How far it gets. A batch of one, or one sequence that is taken for a batch, may be lucky."""
    tried, origins = _watched(prober, convention, ORDINARY.adding(batch.FIRST))
    return origins.has_scores and convention.layout != SINGLE, Progress.of(tried)


def _is_its_own(failure: Failure) -> bool:
    tried = failure.tried
    if not (tried.crash and tried.crash.place) or tried.refused or tried.ran_away:
        return False
    if TORCH.lacks_device(tried.crash.error) or may_be_misread(failure):
        return False
    if _is_in_an_object_of_the_judges(tried):
        return False
    if _needs_an_optional_mask(failure):
        return True
    if _rests_on_a_guess(failure) or not _fails_on_its_own_tensors(failure):
        return False
    if _runs_with_a_smaller_size(failure):
        return False
    others = (failure.prober.attempt(*call) for call in _other_calls(failure))
    return not any(_gets_past(other, tried) for other in others)


def _is_in_an_object_of_the_judges(tried: Tried) -> bool:
    """The judge chose the sizes of a rotation or a cache that it built."""
    given = tried.convention.supplies.values()
    kinds = [
        s.kind for s in given if isinstance(s, Filled) or (isinstance(s, Table) and s.is_object)
    ]
    methods = {name for kind in kinds for name in vars(kind)}
    return bool(tried.crash and any(frame.function in methods for frame in tried.crash.frames[1:]))


def _needs_an_optional_mask(failure: Failure) -> bool:
    """Whether it crashes on its own default of None, and runs once it is given a mask."""
    convention = failure.convention
    omitted = [p for p, supply in convention.supplies.items() if isinstance(supply, Unmasked)]
    masks = ({p: m} for p in omitted for m in failure.signature[p].supplies if isinstance(m, Mask))
    attempts = (failure.prober.attempt(convention.supplying(mask)) for mask in masks)
    return any(tried.output is not None for tried in attempts)


def _rests_on_a_guess(failure: Failure) -> bool:
    """Whether the error changes with a parameter whose name told the judge nothing."""
    for parameter, guess in product(guessed(failure.signature), OTHER_GUESSES):
        other = failure.prober.attempt(failure.convention.supplying({parameter: guess}))
        if _gets_past(other, failure.tried) or other.error_text != failure.tried.error_text:
            return True
    return False


def _runs_with_a_smaller_size(failure: Failure) -> bool:
    """The judge made up each rank and inner width, and a name may have misled it.

    A rotary part's size may also be a share of a head.
    """
    made_up = [Fixed(size) for size in NUMBERS.values() if type(size) is int and size > HEADS]
    supplies = failure.convention.supplies.items()
    smaller = [{p: Fixed(2)} for p, supply in supplies if supply in made_up]
    smaller += [{p: Fixed(0.5)} for p, supply in supplies if isinstance(supply, HalfAHead)]
    others = map(failure.convention.supplying, smaller)
    return any(failure.prober.attempt(other).output is not None for other in others)


def _gets_past(other: Tried, tried: Tried) -> bool:
    """Whether it may have: also if it stopped on another line."""
    return not (other.crash and tried.crash and other.crash.place == tried.crash.place)


class _Origins:
    """It tells the tensors that come from the judge's tables and masks, and not from the tokens."""

    def __init__(self) -> None:
        self.from_tokens: dict[int, Any] = {}  # each by its id, which it keeps from reuse
        self.from_judge: dict[int, Any] = {}
        self.last_operands: list[Any] = []
        self.last_has_failed = False
        self.has_projected = False  # a weight has taken the tokens, so their width is in its place
        self.has_scores = False

    def operate(self, function: Any, args: Any, keywords: Any) -> Any:
        self.last_operands, self.last_has_failed = tensors_in([*args, *keywords.values()]), True
        result = function(*args, **keywords)
        self.last_has_failed = False
        # In `cos.to(x)`, the tokens lend only their type.
        name = getattr(function, "__name__", "")
        sources = self.last_operands[: 1 if name in ("to", "type_as") else None]
        of_tokens = sum(id(tensor) in self.from_tokens for tensor in sources)
        self.has_projected |= of_tokens > 0 and any(map(TORCH.is_parameter, sources))
        self.has_scores |= of_tokens > 1 and name.strip("_") in MULTIPLIES
        for origin in (self.from_tokens, self.from_judge):
            if any(id(tensor) in origin for tensor in sources):
                origin.update({id(tensor): tensor for tensor in tensors_in([result])})
                break
        return result


def _watched(prober: Prober, convention: Convention, problem: Problem) -> tuple[Tried, _Origins]:
    origins, supplies = _Origins(), convention.supplies

    def drive(ready: Ready) -> Any:
        for parameter, value in ready.arguments.items():
            origin = origins.from_tokens if supplies[parameter] in INPUTS else origins.from_judge
            origin.update({id(slot.value): slot.value for slot in slots([value])})
        with intercepting(origins.operate):
            return ready.run()

    return prober.attempt(convention, problem, driver=drive), origins


def fails_on_shapes(prober: Prober, crashed: Tried) -> bool:
    return _is_about_shapes(*_watched(prober, crashed.convention, crashed.problem))


def _is_about_shapes(tried: Tried, origins: _Origins) -> bool:
    # Other errors are Python's own, and may be about any argument or setting.
    kinds = (RuntimeError, IndexError) if origins.last_has_failed else (RuntimeError,)
    is_refused = tried.crash and isinstance(tried.crash.error, kinds)
    return bool(is_refused) and not TORCH.differ_in_precision(origins.last_operands)


def _fails_on_its_own_tensors(failure: Failure) -> bool:
    tried, origins = _watched(failure.prober, failure.convention, ORDINARY)
    if not _is_about_shapes(tried, origins):
        return False
    operands = origins.last_operands
    d = tried.problem.d_model  # only a layer for Q, K and V has these sizes, in either order
    is_at_its_first_layer = any(sorted(getattr(M, "shape", ())) == [d, 3 * d] for M in operands)
    takes_the_tokens = origins.has_projected or (is_at_its_first_layer and _has_width_last(tried))
    return takes_the_tokens and origins.from_judge.keys().isdisjoint(map(id, operands))


def _has_width_last(tried: Tried) -> bool:
    return tried.convention.layout in (BATCH_FIRST, SINGLE)


def _other_calls(failure: Failure) -> Iterator[tuple[Convention, Problem]]:
    """At the widths and the lengths that its author may have had in mind."""
    convention = failure.convention
    sizes = [convention]
    if not convention.origin.is_built:
        others = [feature for feature in convention.form.always if not isinstance(feature, Roomy)]
        for d_k in dict.fromkeys([*_authors_head_width(convention), *USUAL_HEAD_WIDTHS]):
            roomy = replace(ROOMY, own=(HEADS * d_k, HEADS))
            sizes.append(convention.with_form(always=(roomy, *others)))
            yield sizes[-1], ORDINARY
    tried, origins = _watched(failure.prober, convention, ORDINARY)
    if any([*M.shape].count(tried.problem.T) > 2 for M in origins.from_tokens.values()):
        return  # more tokens would fill the memory
    # As many tokens as heads or columns would hide a slip, so only what no size changes counts.
    fixed = set.intersection(*(_counts(failure.prober.built(sized)) for sized in sizes[:2]))
    fixed -= {*NUMBERS.values()}  # the judge's own
    for T in sorted({USUAL_LENGTH, *fixed, *(count**2 for count in fixed)}):
        if ORDINARY.T < T <= LONGEST and failure.tried.problem.d_model != T:
            yield convention, random_problem(T, 6, 2)


def _counts(layer: Any) -> set[int]:
    sides = (side for slot in slots(layer) for side in slot.shape)
    return {*candidates.counts(layer, None), *sides}


def _authors_head_width(convention: Convention) -> list[int]:
    """By the defaults of its constructor, if it has them."""
    supplies = convention.supplies.items()
    own = {
        role: p.default
        for p, role in supplies
        if p.site is Site.CONSTRUCTOR and p.is_count and isinstance(role, Role)
    }
    if Role.WIDTH in own and Role.HEADS in own:
        own.setdefault(Role.HEAD_WIDTH, own[Role.WIDTH] // own[Role.HEADS])
    return [own[Role.HEAD_WIDTH]] if 0 < own.get(Role.HEAD_WIDTH, 0) <= LONGEST else []
