"""From a file or a live object to something that the judge can call."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import CodeType, ModuleType
from typing import Any

from .. import overlay
from ..attention.problem import NAMES, Problem
from ..messages import Joined, Message, Text, UsageError
from ..source import entry as entries
from ..source import names
from ..source.entry import METHOD, SIGNATURE
from ..source.lazy import ASKS_FOR, OwnWork
from ..source.live import source_of
from ..source.script import MODULE, Script, execute
from ..source.statement import IMPORTS, Statement
from ..source.text import Declined, NotLoaded, Source
from ..variants import VARIANTS
from ..variants.variant import Task
from .call import NOTHING, Binding, Called, Context, call
from .form import Form
from .guards import neighbour_scopes

PACKAGE = "submission_package"  # stands for the folders around a file that imports relatively


class Crashed(Exception):
    """The submission's own code failed while it loaded. The error is this one's cause."""


@dataclass(frozen=True)
class Loaded:
    script: Script
    name: str
    entry: Any
    scope: dict[str, Any]
    binding: Binding
    advice: Text = ""  # to go with any crash

    def call(
        self, problem: Problem, around_all: Context = NOTHING, around_call: Context = NOTHING
    ) -> Called:
        return call(self.binding, self.entry, self.scope, problem, around_all, around_call)

    def spans(self) -> list[range]:
        """The lines of each top-level statement that the entry needs, other than imports."""
        return list(dict.fromkeys(one.span for one in self._own_statements()))

    def _own_statements(self) -> list[Statement]:
        needed = self.script.needed(self.name)
        return [one for one in needed if not (one.is_broken or isinstance(one.node, IMPORTS))]

    def redefined(self, codes: Sequence[CodeType]) -> Loaded:
        """The submission after those statements, perhaps changed, have run again in a new scope."""
        bound = {name for one in self._own_statements() for name in one.binds}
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


def load_file(
    source: Source,
    name: str | None,
    task: Task,
    trying: Callable[[], object] = lambda: None,
    own_work: OwnWork = nullcontext,
) -> Loaded:
    """`trying` runs when the file's definitions have, before the calls that work out its form."""
    script, name, scope, is_statements = define(source, name, own_work)
    if is_statements:
        return _as_statement(script, name, scope[name], scope, task)
    _define_helpers(script, name, scope, own_work)
    trying()
    return _worked_out(script, name, scope[name], scope, task, is_live=False)


def load_object(entry: Any, task: Task) -> Loaded:
    is_defined = isinstance(entry, partial) or inspect.isclass(entry) or inspect.isfunction(entry)
    source, name, scope = source_of(
        entry if is_defined else type(getattr(entry, "__self__", entry))
    )
    if _has_statements_method(entry):
        return _as_statement(Script(source), name, entry, scope, task)
    return _worked_out(Script(source), name, entry, scope, task, is_live=True)


def define(
    source: Source, name: str | None, own_work: OwnWork = nullcontext
) -> tuple[Script, str, dict[str, Any], bool]:
    """The entry's name and scope once what it needs has run, and whether it is the statement's."""
    script, module = Script(source), ModuleType(MODULE)
    module.__file__, module.__package__ = script.file, _package_around(source)
    sys.modules[MODULE], scope = module, vars(module)  # @dataclass looks its module up here
    _reach_own_package(source)
    with own_work():
        name, is_statements = _entry_of(script, name)
        runs_whole = is_statements and not source.places  # as on another judge
        needed = script.statements if runs_whole else script.needed(name)
    with submissions_fault():
        if runs_whole:
            scope[ASKS_FOR] = {word for statement in needed for word in statement.mentions}
            exec(compile(source.text, script.file, "exec", dont_inherit=True), scope)
            return script, _solution_in(scope), scope, True
        scope.update(script.given_names())
        script.run(needed, scope)
        if name not in scope:
            raise _first_cause(script.failures[name], script) or script.failures[name]
    if not is_submission(scope[name]):
        raise UsageError("--entry: {name} is not a class, a function or a layer", name=name)
    return script, name, scope, is_statements or _has_statements_method(scope[name])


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


def is_submission(thing: Any) -> bool:
    """Whether it can be called, or is an object of a class that its author wrote."""
    is_plain_data = type(thing).__module__ in ("builtins", "numpy", "torch")
    return callable(thing) or not is_plain_data


def _reach_own_package(source: Source) -> None:
    """Let a file in src/layers import from `src.layers`, as when it is run from its project."""
    imported = re.findall(r"(?m)^\s*(?:from|import)\s+(\w+)\.", source.text)
    for folder in source.path.parents if str(source.path.parent) in sys.path else []:
        if folder.name in imported and not getattr(find_spec(folder.name), "origin", None):
            sys.path.append(str(folder.parent))


def _package_around(source: Source) -> str | None:
    """The name of a stand-in for the file's package, if it imports relatively. No __init__ runs."""
    levels = [len(dots) for dots in re.findall(r"(?m)^\s*from\s+(\.+)", source.text)]
    folders = list(source.path.parents) if levels and str(source.path.parent) in sys.path else []
    if not folders:
        return None
    while levels[0] < len(folders) and (folders[levels[0]] / "__init__.py").exists():
        levels[0] += 1
    name = ""
    for folder in reversed(folders[: max(levels)]):
        name = f"{name}.{folder.name.replace('.', '_')}" if name else PACKAGE
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = module_from_spec(spec)
    return name


def _first_cause(error: BaseException | None, script: Script) -> BaseException | None:
    """The failure of the statement that should have bound a missing name: the error to show."""
    missing = re.search(r"name '(\w+)' is not defined", str(error))
    if isinstance(error, NameError) and missing and missing[1] in script.failures:
        earlier = script.failures[missing[1]]
        return earlier if earlier is error else _first_cause(earlier, script) or earlier
    return None


# ---- The statement's form


def _solution_in(scope: dict[str, Any]) -> str:
    if callable(scope.get("Solution")):
        return "Solution"
    for name, value in scope.items():
        if hasattr(value, METHOD):
            raise NotLoaded(
                Message("there is no class Solution; rename {name} to Solution", name=name)
            )
    advice = Message("there is no class Solution; add one, with the method\n  {signature}")
    raise NotLoaded(advice.filled(signature=SIGNATURE))


def _has_statements_method(entry: Any) -> bool:
    method = getattr(entry, METHOD, None)
    if not (inspect.isfunction(method) or inspect.ismethod(method)):
        return False
    parameters = inspect.signature(method).parameters.values()
    return len(parameters) >= len(NAMES) or any(p.kind is p.VAR_POSITIONAL for p in parameters)


def _as_statement(
    script: Script, name: str, entry: Any, scope: dict[str, Any], task: Task
) -> Loaded:
    binding = Binding()
    with submissions_fault():
        instance = binding.build(entry, None, None)
    if not callable(getattr(instance, METHOD, None)):
        for close in get_close_matches(METHOD, dir(instance), n=1, cutoff=0.5):
            advice = Message("class Solution has no method {method}; rename {close} to {method}")
            raise NotLoaded(advice.filled(method=METHOD, close=close))
        advice = Message("class Solution has no method {method}; add\n  {signature}")
        raise NotLoaded(advice.filled(method=METHOD, signature=SIGNATURE))
    declared = inspect.signature(getattr(instance, METHOD))
    try:
        declared.bind(*NAMES)
    except TypeError as error:
        advice = Message("the method cannot be called ({error}); write\n  {signature}")
        raise NotLoaded(advice.filled(error=str(error), signature=SIGNATURE)) from None
    untested = list(declared.parameters.values())[len(NAMES) :]
    binding.form = replace(
        Form.plain(task, is_statements=True),
        untested=[p.name for p in untested if p.default is not p.empty],
        notes=script.notes(),
    )
    order = Message(
        "Arguments come by position, so put the parameters in this order:\n  {signature}"
    )
    given = list(declared.parameters)
    is_reordered = given != list(NAMES) and sorted(given) == sorted(NAMES)
    return Loaded(
        script,
        name,
        entry,
        scope,
        binding,
        order.filled(signature=SIGNATURE) if is_reordered else "",
    )


# ---- Every other form


def _is_helper(name: str, entry: str) -> bool:
    """Whether a class's name suggests a configuration, or the helper of a variant."""
    patterns = ["config$|args$", *(variant.suggested_by for variant in VARIANTS)]
    suggests = any(re.search(pattern, name, re.I) for pattern in patterns)
    return suggests and name != entry and not names.ATTENTION.search(name)


def _define_helpers(script: Script, entry: str, scope: dict[str, Any], own_work: OwnWork) -> None:
    """The entry may name a helper in an annotation alone, and then it has not been run."""
    with own_work():
        classes = [line for line in script.statements if isinstance(line.node, ast.ClassDef)]
        needed: list[Statement] = []
        for module in dict.fromkeys(statement.module for statement in classes):
            own = (name for line in classes if line.module == module for name in line.binds)
            needed += script.needed_in(module, [name for name in own if _is_helper(name, entry)])
    script.run([statement for statement in needed if not statement.binds <= scope.keys()], scope)


def _worked_out(
    script: Script, name: str, entry: Any, scope: dict[str, Any], task: Task, is_live: bool
) -> Loaded:
    # The statement's form starts faster without these.
    from .attempts import Prober
    from .convention import instance_of
    from .search import work_out
    from .signature import Origin, Target

    inner = entry.func if isinstance(entry, partial) else entry
    origin, sample = Origin.FUNCTION, entry
    if inspect.isclass(inner):
        origin = Origin.CLASS
    elif inspect.isfunction(entry) and not inspect.signature(entry).parameters:
        with submissions_fault():
            origin, sample = Origin.FACTORY, instance_of(entry())
    elif inspect.ismethod(entry) or not (inspect.isroutine(inner) or hasattr(inner, "__wrapped__")):
        origin, sample = Origin.INSTANCE, instance_of(entry)
    if hasattr(sample, "graph") and hasattr(sample, "save"):
        raise Declined(Message("it is scripted, so its weights cannot be set; give the plain code"))
    if not is_submission(sample) or (origin is Origin.FACTORY and inspect.isroutine(sample)):
        raise UsageError("{name} takes no arguments, so it should return a layer", name=name)
    needed = script.needed(name)
    read = {n: scope[n] for one in needed if one.defines for n in one.reads if n in scope}
    counts = {n: v for one in neighbour_scopes(read) for n, v in one.items() if type(v) is int}
    target = Target(
        name,
        entry,
        origin,
        sample,
        scope,
        outer={**counts, **read},
        declared=script.declared(name),
        keys={key for one in needed for key in one.keys},
        attributes={attribute for one in needed for attribute in one.attributes},
        neighbours=[word for one in script.statements if one.defines for word in one.binds],
        classes={n: v for n, v in scope.items() if inspect.isclass(v) and _is_helper(n, name)},
        task=task,
        is_live=is_live,
    )
    convention = work_out(target)
    crash = Prober(target).attempt(convention).crash
    if cause := crash if isinstance(crash, ImportError) else _first_cause(crash, script):
        raise Crashed from cause
    form = replace(convention.form, notes=[*script.notes(), *convention.form.notes])
    return Loaded(script, name, entry, scope, replace(convention, form=form))
