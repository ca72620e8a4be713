"""A submission's form: what will be tested, what will not, and how it is called."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..attention.problem import terms
from ..calling.convention import Convention, Origin
from ..calling.form import GUARDED, Form
from ..messages import Joined, Message, Text
from ..source import names
from ..source.entry import SIGNATURE
from ..source.names import Role
from ..variants import VARIANTS, cache, causal, mask
from ..variants.parameters import DEFAULT, Parameter, Site, Supplier
from .signature import guessed
from .subject import Subject

LEFT_OUT = DEFAULT, cache.LayerNumber()


def form_of(subject: Subject) -> Form:
    convention, coverage = subject.convention, subject.coverage
    varied = {name for covered in coverage.values() for name in covered.parameters}
    unvaried = [parameter for parameter in convention.supplies if parameter.name not in varied]
    unsure = guessed(subject.signature) if convention.form.is_on_own_weights else []
    unvaried = [p for p in unvaried if _may_matter(p, convention) or p in unsure]
    untested: dict[str, Text] = {parameter.name: "" for parameter in unvaried}
    feature_facts = [fact for covered in coverage.values() for fact in covered.facts]
    return replace(
        convention.form,
        called=_called(subject),
        facts=[
            *_on_tokens(convention),
            *_on_weights(convention),
            *feature_facts,
            *_on_limits(convention),
        ],
        lacks=convention.lacks,
        is_projected=convention.is_projected,
        always=(*subject.task.always, *subject.always),
        coverage=coverage,
        combinations=subject.combinations,
        untested={**untested, **subject.not_tested, **_not_compared(subject)},
        doubted=[v.name for v in VARIANTS if subject.claimed(v) or v.name in subject.not_tested],
        notes=list(_on_the_task(subject)),
        terms=terms(convention.lacks, convention.own_names, convention.wiring.callable_layers()),
    )


def _not_compared(subject: Subject) -> dict[str, Text]:
    if subject.convention.form.is_on_own_weights:
        return {
            "projections": Message("the layers around the core were not compared with a reference")
        }
    lacks, found = subject.convention.lacks, dict[str, Text]()
    if names.MULTI_HEAD.search(subject.target.name) and subject.works and "h" in lacks:
        found["heads"] = Message("no parameter seems to set their number")
    if "W_Q" not in lacks:
        missing = (name for name in ("W_K", "W_V") if name in lacks)
        found.update(dict.fromkeys(missing, Message("it takes W_Q, but not this matrix")))
    return found


def _on_the_task(subject: Subject) -> Iterator[Message]:
    """Warnings where the user's flags, or the statement, ask for another interface than it has."""
    task = subject.task
    if (task.mask_shape or task.mask_hides) and not mask.mask_parameters(subject):
        yield Message("the flags describe a mask, but no parameter seems to take one")
    hides_it_itself = subject.probe.has(causal.Causal) or subject.suppliers(causal.Flag)
    if (
        task.always
        and not task.may_be_causal
        and mask.Masks.name in subject.coverage
        and not hides_it_itself
    ):
        yield Message("--causal passes no mask; if the caller hides the future, leave the flag out")
    if subject.convention.is_statements:
        warning = Message("the statement wants a class Solution, with the method {signature}")
        yield warning.filled(signature=SIGNATURE)


def _may_matter(parameter: Parameter, convention: Convention) -> bool:
    """Whether the user should hear that it kept one value. Most settings serve a whole model."""
    if parameter.site is Site.SETTING or parameter.is_named(names.HARMLESS):
        return parameter.is_named(".*window.*")
    supply = convention.supplies[parameter]
    return isinstance(supply, Supplier) or supply is Role.KEY_HEADS


def _listed(convention: Convention, site: Site) -> str:
    given = (p for p, supply in convention.supplies.items() if supply not in LEFT_OUT)
    return ", ".join(parameter.name for parameter in given if parameter.site is site)


def _called(subject: Subject) -> Message:
    convention, name, is_module = subject.convention, subject.target.name, subject.traits.is_module
    call = f"({_listed(convention, Site.CALL)})"
    if convention.origin is Origin.FUNCTION:
        return Message("function {call}", call=name + call)
    if not is_module:
        call = f".{convention.method}{call}"
    if convention.origin.is_built:
        return Message("instance {call}", call=name + call)
    call = f"{name}({_listed(convention, Site.CONSTRUCTOR)}){call}"
    return Message("module {call}", call=call) if is_module else Message("class {call}", call=call)


def _on_tokens(convention: Convention) -> Iterator[Text]:
    library, layout = convention.library, convention.layout
    arrays = library.batched_words if "B" in layout else library.words
    if layout.endswith("T, d_model)"):
        yield arrays
    else:
        yield Message("{arrays} of {layout}", arrays=arrays, layout=layout)
    if sizes := convention.form.sizes:
        yield Message("at its own d_model = {width} and h = {h}", width=sizes.d_model, h=sizes.h)
    if convention.is_rotation:
        yield Message("within the judge's own attention")
    elif convention.is_projected:
        yield Message("Q, K and V given")


def _on_weights(convention: Convention) -> Iterator[Text]:
    lacks = convention.lacks
    if convention.form.is_on_own_weights:
        yield Message("on its own weights")
    if convention.form.is_on_own_weights or convention.is_rotation:
        return
    if "W_Q" in lacks:
        yield Message("no projections")
    if "h" in lacks:
        yield Message("one head")
    if unbiased := [part for part in "QKVO" if f"b_{part}" in lacks and f"W_{part}" not in lacks]:
        has_biases = any(f"b_{part}" in convention.own_names for part in "QKVO")
        some = Message("no bias for {parts}", parts=Joined(unbiased))
        yield some if has_biases else Message("without biases")
    if "W_O" in lacks:
        yield Message("no output layer")
    yield convention.weights.fact
    if not convention.wiring.order.endswith("k") and "h" not in lacks:
        yield Message("heads interleaved")
    elif convention.wiring.merge:
        yield Message("heads joined in another order")


def _on_limits(convention: Convention) -> Iterator[Text]:
    if convention.form.float32:
        yield Message("in float32")
    if GUARDED in convention.form.always:
        yield GUARDED.phrase
    if convention.form.longest:
        yield Message("T up to {longest}", longest=convention.form.longest)
    if changed := _listed(convention, Site.GLOBAL):
        yield Message("with the globals {names} set", names=changed)
