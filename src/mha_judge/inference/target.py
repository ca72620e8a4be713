"""A class, function or instance, with all that its author declared about it."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

from ..arrays import TORCH
from ..calling.backward import BackwardPass, Route, unknown_parameters
from ..calling.convention import Origin, instance_of
from ..calling.loading import (
    Crashed,
    Defined,
    is_configuration,
    is_helper,
    is_submission,
    submissions_fault,
)
from ..messages import Message, UsageError
from ..origins import Line
from ..recording.code import variable
from ..signatures import signature_of
from ..source import names
from ..source.keywords import keys_read
from ..source.neighbours import (
    classes_beside,
    neighbour_scopes,
    statements_next_door,
    with_their_parts,
)
from ..source.statement import Statement
from ..source.text import Declined, Excerpt, NotLoaded, Place, Source, shown_name
from ..variants import rope
from ..variants.parameters import Declared, Parameter, Site
from ..variants.variant import Task

METHODS = ("forward", "__call__", "call")
BACKWARD_METHOD = "backwards?(?:pass|prop|propagation)?|backprop(?:agate|agation)?|bwd"
TENSOR_METHODS = ("softmax", "exp")  # attention needs one, and no list or NumPy array has either
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Target:
    name: str
    entry: Any
    origin: Origin
    sample: Any  # the function, the class or the instance, whichever has the signature
    scope: dict[str, Any]
    outer: dict[str, Any]  # the globals that it reads
    names: set[str]  # those that it declares, with all that it needs
    called: set[str]  # the variables that it calls as functions
    keys: set[str]  # the attributes and keys that it reads, as in config["heads"]
    attributes: set[str]  # all that it reads, its own too
    neighbours: list[str]  # the names of all the definitions in its file
    task: Task
    is_live: bool
    source: Source
    statements: Sequence[Statement]  # all that it needs
    trying: Callable[[], object]  # it runs before each attempt, so that each has its own time limit

    @classmethod
    def of(
        cls, defined: Defined, task: Task, is_live: bool, trying: Callable[[], object]
    ) -> Target:
        script, needed = defined.script, defined.script.needed(defined.name)
        origin, sample = _origin_of(defined.entry, defined.name)
        bases = (sample if inspect.isclass(sample) else type(sample)).__mro__[1:]
        read, outer = [*needed, *statements_next_door(bases, script)], _globals_read(defined)
        every = with_their_parts(outer, script)
        parts = (part for name, part in every if not is_configuration(name))
        readers = [*read, *filter(_takes_a_configuration, statements_next_door(parts, script))]
        return cls(
            defined.name,
            defined.entry,
            origin,
            sample,
            defined.scope,
            outer=outer,
            names={name for statement in read for name in statement.declared},
            called={name for statement in read for name in statement.called},
            keys={key for statement in readers for key in statement.keys},
            attributes={name for statement in read for name in statement.attributes},
            neighbours=[name for line in script.statements if line.defines for name in line.binds],
            task=task,
            is_live=is_live,
            source=script.source,
            statements=needed,
            trying=trying,
        )

    @property
    def is_module(self) -> bool:
        return TORCH.is_module(_unwrapped(self.sample))

    @property
    def is_for_tensors(self) -> bool:
        """Whether it names PyTorch, or needs no library since it calls `scores.softmax(-1)`."""
        called = (node.func for node in self.nodes if isinstance(node, ast.Call))
        methods = (f for f in called if isinstance(f, ast.Attribute) and f.attr in TENSOR_METHODS)
        owners = {variable(method.value) for method in methods} - {"self", *self.scope}
        return "torch" in self.names or bool(owners and "numpy" not in self.names)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for statement in self.statements for node in statement.nodes]

    @cached_property
    def helpers(self) -> dict[str, type]:
        """The classes that may serve it, such as a cache or a configuration."""
        classes = {name: value for name, value in self.scope.items() if inspect.isclass(value)}
        wants_one = any(p.required and p.is_named(rope.OBJECT_NAME) for p in self.parameters)
        if wants_one and not any(re.search(rope.NAMES_IT, name, re.I) for name in classes):
            package = self.scope.get("__package__")  # its caller would import the class
            classes.update(classes_beside(self.source.path, package, f"{rope.NAMES_IT}|pos|embed"))
        return {name: kind for name, kind in classes.items() if is_helper(name, self.name)}

    @cached_property
    def declared(self) -> Declared:
        title = type(self.sample).__name__ if self.origin is Origin.INSTANCE else self.name
        tests = (node.test for node in self.nodes if isinstance(node, (ast.If, ast.IfExp)))
        parts = [node for test in tests for node in ast.walk(test)]
        owners = {node.value for node in parts if isinstance(node, ast.Attribute)}  # of `x.ndim`
        tested = {node.id for node in parts if isinstance(node, ast.Name) and node not in owners}
        return Declared(title, self.names, self.parameters, self.helpers, self.called, tested)

    @cached_property
    def parameters(self) -> list[Parameter]:
        if not self.method:
            return _parameters(self.sample, Site.CALL)
        holder = _unwrapped(self.sample)
        of_call = _parameters(getattr(holder, self.method), Site.CALL)
        if self.origin is not Origin.CLASS:
            return of_call
        takes_self = inspect.isfunction(inspect.getattr_static(holder, self.method))
        of_constructor = _parameters(self.entry, Site.CONSTRUCTOR) + self._read_from_keywords()
        return list(dict.fromkeys(of_constructor)) + (of_call[1:] if takes_self else of_call)

    def _read_from_keywords(self) -> list[Parameter]:
        """`heads`, for a constructor that reads `kwargs["heads"]` or `kwargs.get("heads", 8)`."""
        classes = (n for n in self.nodes if isinstance(n, ast.ClassDef) and n.name == self.name)
        for node in (member for kind in classes for member in kind.body):
            if isinstance(node, ast.FunctionDef) and node.name == "__init__" and node.args.kwarg:
                read = keys_read(node, node.args.kwarg.arg)
                return [Parameter(Site.CONSTRUCTOR, *pair) for pair in read.items()]
        return []

    @cached_property
    def method(self) -> str | None:
        """The method that does the attending. None for a function."""
        if self.origin is Origin.FUNCTION:
            return None
        if inspect.ismethod(self.entry):
            return self.entry.__name__
        kind = _unwrapped(self.sample) if self.origin is Origin.CLASS else type(self.sample)
        if likely := _likely_methods(kind):
            return likely[0]
        advice = Message("class {name} has no method to call; add forward(self, x)")
        raise NotLoaded(advice.filled(name=kind.__name__))

    @property
    def is_rotation(self) -> bool:
        """Whether the entry only turns Q and K, and does not attend."""
        return names.is_rotation(self.declared.title) and not self.declared.mentions(names.ATTENDS)

    @property
    def is_step(self) -> bool:
        """Whether it is less than attention, which the judge completes."""
        return self.is_rotation or self.is_backward

    # ---- A backward pass that is written by hand

    @property
    def is_backward(self) -> bool:
        """Whether the entry is a backward pass, with no forward pass beside it."""
        return self.origin is Origin.FUNCTION and bool(names.BACKWARD.search(self.name))

    @cached_property
    def backward(self) -> BackwardPass | None:
        if self.is_backward:
            return BackwardPass(Route.ALONE)
        if any(map(TORCH.is_function_class, [self.entry, *self.outer.values()])):
            return BackwardPass(Route.AUTOGRAD)
        if self.origin is not Origin.FUNCTION:
            holder = _unwrapped(self.sample)
            methods = [name for name in dir(holder) if names.is_named(name, BACKWARD_METHOD)]
            return BackwardPass(Route.METHOD, methods[0]) if methods else None
        functions = getattr(inspect.unwrap(self.entry), "__globals__", {})
        name = names.backward_of(self.name, filter(self.names.__contains__, functions))
        return BackwardPass(Route.COMPANION, name) if name and callable(functions[name]) else None

    @property
    def unknown_to_backward(self) -> list[str]:
        if not (self.backward and self.backward.name):
            return []
        function = self.backward.function(_unwrapped(self.sample))
        return unknown_parameters(function, [parameter.name for parameter in self.parameters])

    # ---- Places in its code, for the checks to point at

    def excerpt_at(self, line: Line | None) -> Excerpt | None:
        """The line of a frame, in whichever of the user's files it lies."""
        if line and line.file == str(self.source.path) and not self.is_live:
            return self.source.excerpt(line.number)
        code = linecache.getline(*line).rstrip() if line else ""
        return Excerpt(Place(shown_name(line.file), line.number), code) if line and code else None

    def nodes_at(self, line: Line | None) -> list[ast.AST]:
        """Those that begin on the line of a frame. There are none if it lies in another file."""
        if not (line and line.file == str(self.source.path)):
            return []
        return [node for node in self.nodes if getattr(node, "lineno", 0) == line.number]

    def excerpt_of(self, node: ast.expr) -> Excerpt:
        return self.source.excerpt(node.lineno)

    def stores(
        self, attribute: str, is_wanted: Callable[[ast.FunctionDef], bool]
    ) -> list[ast.expr]:
        """Where an attribute or a variable is set, within the functions that are wanted."""
        functions = [n for n in self.nodes if isinstance(n, ast.FunctionDef) and is_wanted(n)]
        return [
            node
            for function in functions
            for node in ast.walk(function)
            if isinstance(node, (ast.Attribute, ast.Name))
            and isinstance(node.ctx, ast.Store)
            and attribute == (node.id if isinstance(node, ast.Name) else node.attr)
        ]

    def discards(self, line: Line) -> bool:
        """Whether the line is a call whose result is thrown away."""
        excerpt = self.excerpt_at(line)
        try:
            return bool(excerpt and isinstance(ast.parse(excerpt.code.strip()).body[0], ast.Expr))
        except (SyntaxError, IndexError):  # it is only part of a statement
            return False


def _takes_a_configuration(statement: Statement) -> bool:
    return any(names.role(name) is names.Role.CONFIG for name in statement.declared)


def _unwrapped(thing: Any) -> Any:
    return thing.func if isinstance(thing, partial) else thing


def _origin_of(entry: Any, name: str) -> tuple[Origin, Any]:
    """Where the thing that attends comes from, and a sample of it."""
    inner = _unwrapped(entry)
    is_function = inspect.isroutine(inner) or hasattr(inner, "__wrapped__")
    if TORCH.is_function_class(entry):
        origin, sample = Origin.FUNCTION, TORCH.applied(entry)
    elif inspect.isclass(inner):
        origin, sample = Origin.CLASS, entry
    elif inspect.isfunction(entry) and not signature_of(entry).parameters:
        with submissions_fault():
            origin, sample = Origin.FACTORY, instance_of(entry())
    elif inspect.ismethod(entry) or not is_function:
        origin, sample = Origin.INSTANCE, instance_of(entry)
    else:
        origin, sample = Origin.FUNCTION, entry
    if TORCH.is_scripted(sample):
        raise Declined(Message("it is scripted, so its weights cannot be set; give the plain code"))
    if not is_submission(sample) or (origin is Origin.FACTORY and inspect.isroutine(sample)):
        raise UsageError("{name} takes no arguments, so it should return a layer", name=name)
    return origin, sample


def _globals_read(defined: Defined) -> dict[str, Any]:
    """The globals that its definitions read, and the counts in the modules that they draw on."""
    definitions = [line for line in defined.script.needed(defined.name) if line.defines]
    scope = defined.scope
    read = {name: scope[name] for line in definitions for name in line.reads if name in scope}
    for node in (node for line in definitions for node in line.nodes):
        if isinstance(node, ast.Attribute) and names.role(node.attr) in names.SIZES:
            holder = getattr(node.value, "id", "")
            if not is_configuration(holder):  # the judge stands in for that as a whole
                _load(read.get(holder), node.attr)
    counts: dict[str, Any] = {}
    for variables in neighbour_scopes(read):
        counts.update({name: value for name, value in variables.items() if type(value) is int})
    return {**counts, **read}


def _load(module: Any, name: str) -> None:
    """A file of the user's binds a name only once it is asked for, as in `constants.n_embd`."""
    if inspect.ismodule(module):
        with suppress(Crashed), submissions_fault():
            getattr(module, name)


def _likely_methods(kind: type) -> list[str]:
    bases = [base for base in kind.__mro__[:-1] if base.__name__ != "Module"]
    own = [name for base in bases for name, v in vars(base).items() if hasattr(v, "__get__")]
    public = [name for name in own if not (name.startswith("_") or names.HELPER.search(name))]
    public = [name for name in public if not names.BACKWARD.search(name)]
    return [
        *(name for name in METHODS if name in own),
        *get_close_matches("forward", public),
        *filter(names.MULTI_HEAD.search, public),
        *filter(names.ATTENTION.search, reversed(public)),
        *(name for name in reversed(public) if "softmax" not in name),
        *(name for name in own if name.removeprefix("_") in METHODS),
    ]


def _parameters(function: Any, site: Site) -> list[Parameter]:
    try:
        parameters = signature_of(function).parameters.values()
    except (ValueError, TypeError, RuntimeError):
        reason = Message("it is compiled or scripted, so it has no parameters; give the plain code")
        raise Declined(reason) from None
    named = (p for p in parameters if p.kind not in VARIADIC)
    return [Parameter(site, p.name, p.default, _as_text(p.annotation)) for p in named]


def _as_text(annotation: Any) -> str:
    if annotation is inspect.Parameter.empty:
        return ""
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)
