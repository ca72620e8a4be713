"""What an error tells, by where it was raised and what was being done there: not by its words."""

from __future__ import annotations

import ast
import dis
import inspect
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from types import TracebackType
from typing import Any, NamedTuple

from .arrays import MISSPELT, TORCH
from .origins import Line, is_users
from .signatures import signature_of

READS_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
READS_A_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
STORES_A_PART = ("STORE_SUBSCR", "STORE_SLICE")
TESTS_TRUTH = ("IF_TRUE", "IF_FALSE", "TO_BOOL", "UNARY_NOT")  # parts of instructions' names
BRIEF = 120  # characters


class Frame(NamedTuple):
    function: str
    line: int
    instruction: int  # its place in the function's code


class Crash:
    def __init__(self, error: BaseException, scope: dict[str, Any] | None = None) -> None:
        """`scope` holds the submission's globals, in case its file lies among the libraries."""
        self.error, self._scope = error, scope
        self.lacks_set_up = TORCH.lacks_set_up(error)  # now, while its frames have their locals
        self._entries: list[TracebackType] = []
        entry = error.__traceback__
        while entry:
            self._entries.append(entry)
            entry = entry.tb_next
        self.near_attribute = self._near_attribute()
        self._own_methods = dict(self._methods_named()) if isinstance(error, TypeError) else {}

    def _methods_named(self) -> Iterator[tuple[str, inspect.Signature]]:
        """What each `self.f(…)` of the last function takes, where f is a method or a layer."""
        frame = self._last_own.tb_frame if self._last_own else None
        for name in frame.f_code.co_names if frame and not self.lacks_set_up else ():
            with suppress(Exception):  # most names are no attributes, and a property may fail
                part = getattr(frame and frame.f_locals["self"], name)
                if inspect.ismethod(method := part.forward if TORCH.is_module(part) else part):
                    yield f"self.{name}", signature_of(method)

    def _near_attribute(self) -> str:
        """The attribute of `self` whose name is most like a missing one, or ""."""
        if not (
            isinstance(self.error, AttributeError) and self._last_own and self.owner == ["self"]
        ):
            return ""
        if self.lacks_set_up:  # then even `dir` fails
            return ""
        own = dir(self._last_own.tb_frame.f_locals.get("self"))
        return next(iter(get_close_matches(self.missing_attribute, own, 1, MISSPELT)), "")

    def release_locals(self) -> None:
        """Free what its frames hold, which may be a large layer."""
        traceback.clear_frames(self.error.__traceback__)
        for entry in self._entries:
            _ = entry.tb_frame.f_locals  # before Python 3.13 a copy, which only a read renews

    @property
    def text(self) -> str:
        return f"{type(self.error).__name__}: {self.error}"

    @property
    def brief(self) -> str:
        return textwrap.shorten(self.text, BRIEF, placeholder="…").removesuffix(".")

    @property
    def place(self) -> Line | None:
        """The last of the user's own lines on the way to it."""
        entry = self._last_own
        return Line(entry.tb_frame.f_code.co_filename, entry.tb_lineno) if entry else None

    @property
    def frames(self) -> list[Frame]:
        """The user's own, outermost first."""
        own = (entry for entry in self._entries if is_users(entry.tb_frame))
        return [Frame(e.tb_frame.f_code.co_name, e.tb_lineno, e.tb_lasti) for e in own]

    @property
    def is_in_constructor(self) -> bool:
        return any(frame.function == "__init__" for frame in self.frames)

    @cached_property
    def is_refusal(self) -> bool:
        """Whether it stopped on purpose: by an `assert`, or by a `raise` of its own."""
        if isinstance(self.error, (AssertionError, NotImplementedError)):
            return True
        if not (self._entries and self._is_own(last := self._entries[-1])):
            return False
        return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"

    @property
    def is_stub(self) -> bool:
        """Whether it stopped at code that is yet to be written, with no way out before that."""
        may_return = any(step.opname.startswith("RETURN_") for step in self._last_steps)
        return isinstance(self.error, NotImplementedError) and not may_return

    @property
    def is_unavoidable(self) -> bool:
        """Whether no other way of calling the code could get past this line."""
        if isinstance(self.error, NameError) or self.is_stub or self.lacks_set_up:
            return True
        if isinstance(self.error, KeyError) and self._last_function == "register_buffer":
            return True  # the name is taken
        is_an_uncalled_method = inspect.isbuiltin(getattr(self.error, "obj", None))
        if is_an_uncalled_method or self.takes_size_for_a_shape:
            return True
        return bool(self.missing_attribute) and inspect.ismodule(self.global_named(self.owner))

    @property
    def missing_name(self) -> str:
        """The global that was never defined, or ""."""
        step = self._last_steps[-1] if self._last_steps else None
        is_missing = isinstance(self.error, NameError) and step and step.opname in READS_A_GLOBAL
        return step.argval if step and is_missing else ""

    @property
    def missing_attribute(self) -> str:
        step = self._last_steps[-1] if self._last_steps else None
        is_missing = isinstance(self.error, AttributeError)
        return step.argval if step and is_missing and step.opname in READS_AN_ATTRIBUTE else ""

    @property
    def owner(self) -> list[str]:
        """The dotted name whose attribute is missing, as ["torch", "nn"]. Empty if it has none."""
        names: list[str] = []
        for step in reversed(self._last_steps[:-1]):
            if not (step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST"):
                break
            names.insert(0, step.argval[-1] if isinstance(step.argval, tuple) else step.argval)
            if step.opname not in READS_AN_ATTRIBUTE:
                return names
        return []

    @property
    def tests_truth(self) -> bool:
        """Whether it failed in an `if` or a `not`, as an array of several numbers does."""
        return any(part in step.opname for step in self._last_steps[-1:] for part in TESTS_TRUTH)

    @property
    def is_in_a_store(self) -> bool:
        """Whether it failed in writing into part of an array, as in `cache[:, :T] = k`."""
        return any(step.opname in STORES_A_PART for step in self._last_steps[-1:])

    def misfits(self, call: ast.AST) -> bool:
        """Whether this call has too few or too many arguments, or is of an imported file."""
        if not (isinstance(self.error, TypeError) and isinstance(call, ast.Call)):
            return False
        if inspect.ismodule(self.global_named(ast.unparse(call.func).split("."))):
            return True
        signature = self._signature_named(ast.unparse(call.func))
        keywords = [keyword.arg for keyword in call.keywords]
        is_unpacked = None in keywords or any(isinstance(arg, ast.Starred) for arg in call.args)
        if is_unpacked or not signature:
            return False
        try:
            signature.bind(*call.args, **dict.fromkeys(map(str, keywords)))
        except TypeError:
            return True
        return False

    def _signature_named(self, name: str) -> inspect.Signature | None:
        function = self.global_named(name.split("."))
        if inspect.isfunction(function) or inspect.isclass(function):
            with suppress(ValueError, TypeError):  # it may be compiled
                return signature_of(function)
        return self._own_methods.get(name)

    @property
    def takes_size_for_a_shape(self) -> bool:
        """Whether it unpacks `x.size`, which is a number in NumPy and a method in PyTorch."""
        steps = [(step.opname, step.argval) for step in self._last_steps[-2:]]
        unpacks = len(steps) == 2 and steps[1][0] == "UNPACK_SEQUENCE"
        return unpacks and isinstance(self.error, TypeError) and steps[0] == ("LOAD_ATTR", "size")

    @property
    def _last_function(self) -> str:
        return self._entries[-1].tb_frame.f_code.co_name if self._entries else ""

    def _is_own(self, entry: TracebackType) -> bool:
        return is_users(entry.tb_frame) or entry.tb_frame.f_globals is self._scope

    @cached_property
    def _last_own(self) -> TracebackType | None:
        return next(filter(self._is_own, reversed(self._entries)), None)

    @cached_property
    def _last_steps(self) -> list[dis.Instruction]:
        """The instructions of the user's last frame, up to the one that failed."""
        if not (entry := self._last_own):
            return []
        steps = dis.get_instructions(entry.tb_frame.f_code)
        return [s for s in steps if s.offset <= entry.tb_lasti and s.opname != "EXTENDED_ARG"]

    def global_named(self, names: list[str]) -> Any:
        """What a dotted name, such as ["nn", "Linear"], means where it crashed. None if unknown."""
        value = (
            self._last_own.tb_frame.f_globals.get(names[0]) if self._last_own and names else None
        )
        for name in names[1:]:
            value = getattr(value, name, None) if inspect.ismodule(value) else None
        return value
