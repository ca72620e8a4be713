"""From a file or a live object to its entry: the class, function or layer to judge."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from .. import overlay
from ..attention.problem import Problem
from ..crash import Crash
from ..messages import Joined, Message, Text, UsageError
from ..signatures import signature_of
from ..source import entry as entries
from ..source import names
from ..source.entry import ADAPTER, METHOD, SIGNATURE
from ..source.lazy import ASKS_FOR, OwnWork
from ..source.libraries import decline_other_libraries
from ..source.live import source_of
from ..source.packages import package_around, reach_own_package
from ..source.script import MODULE, Script, execute
from ..source.statement import IMPORTS, Statement
from ..source.text import NotLoaded, Source
from ..variants import VARIANTS
from .call import NOTHING, Binding, Called, Context, call
from .properties import Found


class Crashed(Exception):
    """The submission's own code failed while it loaded. The error is this one's cause."""


class Defined(NamedTuple):
    """An entry, once all that it needs has run."""

    script: Script
    name: str
    entry: Any
    scope: dict[str, Any]
    is_statements: bool


@dataclass(frozen=True)
class Loaded:
    """An entry, with the way to call it."""

    script: Script
    name: str
    entry: Any
    scope: dict[str, Any]
    binding: Binding
    advice: Text = ""  # to go with any crash
    # It runs one of its form's checks: on this submission, or on an edited one called in its way.
    check: Callable[[str, Loaded | None], Found | None] = lambda name, edited: None

    @classmethod
    def of(cls, defined: Defined, binding: Binding, **more: Any) -> Loaded:
        return cls(defined.script, defined.name, defined.entry, defined.scope, binding, **more)

    def call(
        self, problem: Problem, around_all: Context = NOTHING, around_call: Context = NOTHING
    ) -> Called:
        return call(self.binding, self.entry, self.scope, problem, around_all, around_call)

    def spans(self) -> list[range]:
        """The lines of each top-level statement that the entry needs, other than imports."""
        return list(dict.fromkeys(statement.span for statement in self._own_statements()))

    def own_codes(self) -> list[CodeType]:
        return [line.code for line in self._own_statements() if isinstance(line.code, CodeType)]

    def _own_statements(self) -> list[Statement]:
        needed = self.script.needed(self.name)
        return [line for line in needed if not (line.is_broken or isinstance(line.node, IMPORTS))]

    def redefined(self, codes: Sequence[CodeType]) -> Loaded:
        """The submission after those statements, perhaps changed, have run again in a new scope."""
        bound = {name for statement in self._own_statements() for name in statement.binds}
        scope = {name: value for name, value in self.scope.items() if name not in bound}
        for code in codes:
            with suppress(Exception):  # as at the first load, it costs only the names it binds
                execute(code, scope)
        return replace(self, scope=scope, entry=scope.get(self.name))


@contextmanager
def submissions_fault() -> Iterator[None]:
    """Whatever is raised within is the submission's doing. Elsewhere it would be the judge's."""
    try:
        with overlay.traced():
            yield
    except NotLoaded:
        raise
    except BaseException as error:
        raise Crashed from error


def define(source: Source, name: str | None, own_work: OwnWork = nullcontext) -> Defined:
    """The file's entry, or the one with this name."""
    script, module = Script(source), ModuleType(MODULE)
    module.__file__, module.__package__ = script.file, package_around(source)
    sys.modules[MODULE], scope = module, vars(module)  # @dataclass looks its module up here
    reach_own_package(source)
    with own_work():
        name, is_statements = _entry_of(script, name)
    if is_statements and not source.places:
        return _run_whole(script, scope)
    with own_work():
        needed, helpers = script.needed(name), _needed_by_helpers(script, name)
    if not (is_statements or name == ADAPTER):
        decline_other_libraries(name, needed)
    with submissions_fault():
        scope.update(script.given_names())
        script.run(needed, scope)
        if name not in scope:
            raise first_cause(script.failures[name], script) or script.failures[name]
    if not is_submission(scope[name]):
        raise UsageError("--entry: {name} is not a class, a function or a layer", name=name)
    is_statements = is_statements or _has_statements_method(scope[name])
    if not is_statements:
        script.run([statement for statement in helpers if statement.binds - scope.keys()], scope)
    return Defined(script, name, scope[name], scope, is_statements)


def live(entry: Any) -> Defined:
    """An entry that the caller has defined already."""
    has_source = isinstance(entry, partial) or inspect.isclass(entry) or inspect.isfunction(entry)
    source, name, scope = source_of(
        entry if has_source else type(getattr(entry, "__self__", entry))
    )
    script, is_statements = Script(source), _has_statements_method(entry)
    if not is_statements:
        bases = (entry if inspect.isclass(entry) else type(entry)).__mro__
        decline_other_libraries(name, script.needed(name), (base.__module__ for base in bases))
    return Defined(script, name, entry, scope, is_statements)


def is_submission(thing: Any) -> bool:
    """Whether it can be called, or is an object of a class that its author wrote."""
    is_plain_data = type(thing).__module__ in ("builtins", "numpy", "torch")
    return callable(thing) or not is_plain_data


def is_helper(name: str, entry: str) -> bool:
    """Whether a class's name suggests a configuration, or the helper of a variant."""
    suggests = any(re.search(variant.suggested_by, name, re.I) for variant in VARIANTS)
    attends = names.ATTENTION.search(name) and not names.is_named(name, "(?!.*with).*cache")
    return name != entry and (is_configuration(name) or (suggests and not attends))


def is_configuration(name: str) -> bool:
    return bool(re.search(r"(?:configs?|cfg|args|hparams|settings)(?:_\d+[mb])?$", name, re.I))


def first_cause(error: BaseException, script: Script) -> BaseException | None:
    """The failure of the statement that should have bound a missing name: the error to show."""
    earlier = script.failures.get(Crash(error).missing_name)
    if earlier is None or earlier is error:
        return earlier
    return first_cause(earlier, script) or earlier


def _entry_of(script: Script, name: str | None) -> tuple[str, bool]:
    """The name to judge, and whether it is the statement's class."""
    with submissions_fault():
        bound = {word for statement in script.statements for word in statement.binds}
    if name and name not in bound:
        found = Joined(entries.candidates(script)) or Message("none")
        raise UsageError(
            "--entry: the file defines no {name} (candidates: {found})", name=name, found=found
        )
    is_statements = name in (None, "Solution") and entries.follows_statement(script)
    if is_statements and ("Solution" in bound or not script.source.places):
        return "Solution", True
    with submissions_fault():
        return name or entries.choose(script), False


def _needed_by_helpers(script: Script, entry: str) -> list[Statement]:
    """What its helper classes need. The entry may name one in an annotation alone."""
    classes = [line for line in script.statements if _may_bind_a_helper(line)]
    needed: list[Statement] = []
    for module in dict.fromkeys(statement.module for statement in classes):
        own = (name for line in classes if line.module == module for name in line.binds)
        needed += script.needed_in(module, [name for name in own if is_helper(name, entry)])
    return needed


def _may_bind_a_helper(statement: Statement) -> bool:
    """A class, an import, or a configuration that is written out. Nothing that runs a program."""
    node = statement.node
    is_written_out = isinstance(getattr(node, "value", None), ast.Dict) and not statement.called
    configures = any(map(is_configuration, statement.binds))
    if isinstance(node, ast.ImportFrom):  # the name of a class begins with a capital
        return configures or any(name[0].isupper() for name in statement.binds)
    if is_written_out:
        return configures
    return isinstance(node, ast.ClassDef)


def _run_whole(script: Script, scope: dict[str, Any]) -> Defined:
    """The statement's class, once its file has run as on another judge."""
    scope[ASKS_FOR] = {name for statement in script.statements for name in statement.mentions}
    with submissions_fault():
        exec(compile(script.source.text, script.file, "exec", dont_inherit=True), scope)
        if callable(scope.get("Solution")):
            return Defined(script, "Solution", scope["Solution"], scope, True)
        misnamed = [name for name, value in scope.items() if hasattr(value, METHOD)]
    if misnamed:
        advice = Message("there is no class Solution; rename {name} to Solution")
        raise NotLoaded(advice.filled(name=misnamed[0]))
    advice = Message("there is no class Solution; add one, with the method\n  {signature}")
    raise NotLoaded(advice.filled(signature=SIGNATURE))


def _has_statements_method(entry: Any) -> bool:
    method = getattr(entry, METHOD, None)
    if not (inspect.isfunction(method) or inspect.ismethod(method)):
        return False
    parameters = signature_of(method).parameters
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
    return takes_any or entries.may_be_the_statements(list(parameters))
