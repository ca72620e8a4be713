"""The one place where a message becomes words, and so where a language is chosen."""

from __future__ import annotations

import gettext
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from ..messages import Joined, Message, Plural, Text, UsageError, render
from .layout import spaced

ENGLISH, VARIABLE = "en", "MHA_JUDGE_LANG"
LANGUAGES = {ENGLISH: "English", "zh": "中文"}  # each but the first has a catalogue
LOCALE, DOMAIN = Path(__file__).with_name("locale"), "mha_judge"
_spoken = ContextVar("language", default=ENGLISH)  # threads may call `check` in several


def spoken() -> str:
    return _spoken.get()


def usual() -> str:
    """The language of a call that names none."""
    return _code(os.environ.get(VARIABLE, "")) or ENGLISH


def _code(name: str) -> str:
    """zh, also for zh_CN.UTF-8, and for the space that cmd's `set` may leave after it."""
    return re.split("[-_.]", name.strip().lower())[0]


@contextmanager
def speaking(name: str | None) -> Iterator[None]:
    """A `UsageError` that leaves the block keeps its language."""
    language = _code(str(name)) if name else usual()
    if language not in LANGUAGES:
        source = "--lang" if name else VARIABLE
        choices = Joined(f"{code} ({own_name})" for code, own_name in LANGUAGES.items())
        raise UsageError("{name} must be one of {choices}", name=source, choices=choices)
    before = _spoken.set(language)
    try:
        yield
    except UsageError as error:
        error.text = text(error.text)
        raise
    finally:
        _spoken.reset(before)


def text(message: Text, terms: Mapping[str, Text] | None = None) -> str:
    """The words of a message. `terms` has a submission's own names for W_Q and the like."""
    return render(message, _template, terms or {}, spaced)


def translated(words: str) -> str:
    """For prose that is no template, such as a case's description. Unknown words stay."""
    return words and _catalogue(spoken()).gettext(words)


def capitalised(sentence: str) -> str:
    """In Chinese, a sentence that starts with a letter starts with a name."""
    return sentence[0].upper() + sentence[1:] if spoken() == ENGLISH else sentence


def _template(message: Message) -> str:
    if isinstance(message, Plural):
        count = message.values["count"]
        return _catalogue(spoken()).ngettext(message.template, message.plural, count)
    return translated(message.template)


@cache
def _catalogue(language: str) -> gettext.NullTranslations:
    if language == ENGLISH:
        return gettext.NullTranslations()
    return gettext.translation(DOMAIN, LOCALE, [language])
