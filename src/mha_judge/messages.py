"""What the judge says, as data. `report.language.text` makes it into words.

A message is a whole sentence with named values, so that it can be translated. No code reads one.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union


@dataclass(init=False)
class Message:
    """The template is a literal in `str.format`'s syntax, for `gettext` to find."""

    template: str
    values: dict[str, Any]

    def __init__(self, template: str, /, **values: Any) -> None:
        self.template, self.values = template, values

    def __hash__(self) -> int:
        return hash(self.template)

    def filled(self, **values: Any) -> Message:
        """The message with more values, for one that stands in a table."""
        return Message(self.template, **self.values, **values)


@dataclass(init=False)
class Plural(Message):
    """A message whose wording depends on its value `count`."""

    plural: str

    def __init__(self, template: str, plural: str, /, count: int, **values: Any) -> None:
        super().__init__(template, count=count, **values)
        self.plural = plural


@dataclass(init=False)
class Joined:
    """The items of a list, or whole sentences one after another. Empty ones are left out."""

    parts: list[Text]
    separator: Text

    def __init__(self, parts: Iterable[Text], separator: Text = "") -> None:
        self.parts = [part for part in parts if part]
        self.separator = separator or Message(", ")

    def __bool__(self) -> bool:
        return bool(self.parts)


# A plain string is never translated: it is a name, the user's own code, or Python's own words.
Text = Union[str, Message, Joined]


def term(name: str) -> Message:
    """The submission's own word for one of the statement's, such as W_Q."""
    return Message("{" + name + "}")


def lines(*parts: Text) -> Joined:
    return Joined(parts, "\n")


def render(
    text: Text,
    template_of: Callable[[Message], str],
    terms: Mapping[str, Text],
    spaced: Callable[[str, str, str], str] = lambda template, field, words: template,
) -> str:
    """The words. `terms` has the values that a message leaves open, such as the name of W_Q.

    `spaced` gives the template with the right spaces around a field that other words will fill.
    """
    if isinstance(text, str):
        return text
    if isinstance(text, Joined):
        parts = [render(part, template_of, terms, spaced) for part in text.parts]
        return render(text.separator, template_of, terms).join(parts)
    values = {**terms, **text.values}
    template = template_of(text)
    for name, value in values.items():
        if isinstance(value, (Message, Joined)) and f"{{{name}}}" in template:
            values[name] = render(value, template_of, terms, spaced)
            template = spaced(template, f"{{{name}}}", values[name])
    return template.format_map(values)


def in_english(message: Message) -> str:
    if isinstance(message, Plural) and message.values["count"] != 1:
        return message.plural
    return message.template


class UsageError(Exception):
    """The call or a case file is at fault, never the submission. Exit status 2.

    It takes a template and values, as `Message` does, or else any other text.
    """

    def __init__(self, text: Text = "", /, **values: Any) -> None:
        is_template = isinstance(text, str) and (values or "{" not in text)
        self.text = Message(str(text), **values) if is_template else text
        super().__init__(self.text)

    def __str__(self) -> str:
        return render(self.text, in_english, {})


class JudgeError(UsageError):
    """The judge's own code failed, so there is no verdict. Exit status 2 as well."""

    @staticmethod
    def of(error: Exception) -> JudgeError:
        [*_, frame] = traceback.extract_tb(error.__traceback__)
        return JudgeError(
            "the judge itself failed, which is no fault of the submission's: {error} at {place}",
            error=repr(error)[:300],
            place=f"{Path(frame.filename).name}:{frame.lineno}",
        )

    @classmethod
    @contextmanager
    def blaming(cls) -> Iterator[None]:
        """Take the blame for any error within, but for those of the call or the machine."""
        try:
            yield
        except (UsageError, OSError, MemoryError):
            raise
        except Exception as error:
            raise cls.of(error) from error
