"""The statement's own form: `class Solution`, whose method takes the ten arguments by position."""

from __future__ import annotations

import inspect
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from ..attention.problem import NAMES
from ..messages import Message, Text
from ..signatures import signature_of
from ..source.entry import METHOD, SIGNATURE
from ..source.text import NotLoaded
from ..variants.variant import Task
from .call import Binding
from .form import Form
from .loading import Defined, Loaded, submissions_fault


def as_statement(defined: Defined, task: Task) -> Loaded:
    """The submission, ready to call. It raises `NotLoaded` with advice if its method is amiss."""
    binding = Binding()
    with submissions_fault():
        instance = binding.build(defined.entry, None, None)
    parameters = _parameters_of_method(instance)
    extras = list(parameters.values())[len(NAMES) :]
    binding.form = replace(
        Form.plain(task, is_statements=True),
        untested={extra.name: "" for extra in extras if extra.default is not extra.empty},
        notes=defined.script.notes(),
    )
    return Loaded.of(defined, binding, advice=_advice_on_order(list(parameters)))


def _parameters_of_method(instance: Any) -> dict[str, inspect.Parameter]:
    if not callable(getattr(instance, METHOD, None)):
        if close := get_close_matches(METHOD, dir(instance), n=1, cutoff=0.5):
            advice = Message("class Solution has no method {method}; rename {close} to {method}")
            raise NotLoaded(advice.filled(method=METHOD, close=close[0]))
        advice = Message("class Solution has no method {method}; add\n  {signature}")
        raise NotLoaded(advice.filled(method=METHOD, signature=SIGNATURE))
    signature = signature_of(getattr(instance, METHOD))
    try:
        signature.bind(*NAMES)
    except TypeError as error:
        advice = Message("the method cannot be called ({error}); write\n  {signature}")
        raise NotLoaded(advice.filled(error=str(error), signature=SIGNATURE)) from None
    return dict(signature.parameters)


def _advice_on_order(names: list[str]) -> Text:
    if names == list(NAMES) or sorted(names) != sorted(NAMES):
        return ""
    advice = Message(
        "Arguments come by position, so put the parameters in this order:\n  {signature}"
    )
    return advice.filled(signature=SIGNATURE)
