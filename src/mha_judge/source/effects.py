"""Which variables a statement may change, other than by binding them.

`TABLE.update(...)` changes `TABLE`, and `fill(config)` changes `config` if `fill` stores into its
parameter. `train(config)`, `logger.info(...)` and `torch.save(model, config.path)` change nothing.

It is all one graph. A node is a statement or a function, with one of its variables, and an edge
says "if that changes, so may this".
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .graph import reachable
from .statement import DEFINITIONS, IMPORTS, Statement, parameters_of

# The methods of a library's object that send something out. Any other may change the object.
OUTPUT = re.compile(
    r"write\w*|flush|close|debug|info|warn(?:ing)?|error|exception|critical|log\w*|print\w*"
    r"|show|plot|save\w*|dump\w*|to_[a-z]+|tofile|add_(?:scalars?|image|histogram|graph|text)"
)
CONTAINER_METHODS = {*dir(list), *dir(dict), *dir(set)}
PATH_METHODS = set(dir(Path)) - CONTAINER_METHODS
# The library functions that change their first argument. PyTorch's end in an underscore.
IN_PLACE = re.compile(
    r"\w+_|setattr|delattr|copyto|fill_diagonal|put\w*|place|at|shuffle|heap\w+|insort\w*"
)
RECEIVES_THE_RESULT = ("out", "namespace")  # keywords
GIVES_A_PART = ("vars", "getattr", "get", "setdefault", "items", "values", "zip", "enumerate")


class Variable(NamedTuple):
    scope: ast.AST  # a function, or a top-level statement
    name: str


class Call(NamedTuple):
    scope: ast.AST
    node: ast.Call
    is_for_effect: bool  # its result is thrown away


class Imported(NamedTuple):
    """A name of the user's other file."""

    effects: Effects
    name: str  # there, or "" for the module itself


class Effects:
    def __init__(self, statements: Sequence[Statement], imported: dict[str, Imported]) -> None:
        self._imported = imported
        self.names = {name for statement in statements for name in statement.binds}
        imports = [statement for statement in statements if isinstance(statement.node, IMPORTS)]
        self._libraries = {name for line in imports for name in line.binds} - imported.keys()
        self._functions: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        self._methods: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        self._stored: set[Variable] = set()
        self._spreads: dict[Variable, set[Variable]] = defaultdict(set)
        self._calls: list[Call] = []
        self._scopes = {statement: self._read(statement) for statement in statements}
        for call in self._calls:
            self._follow(call)
        self._changed: dict[ast.AST, set[str]] = defaultdict(set)
        for scope, name in reachable(self._stored, self._spreads):
            self._changed[scope].add(name)

    def of(self, statement: Statement) -> set[str]:
        """The globals that it may change: as it runs or, for a definition, when that is called."""
        changed = {name for scope in self._scopes[statement] for name in self._changed[scope]}
        declared = (node.names for node in statement.nodes if isinstance(node, ast.Global))
        is_global = statement.reads.union(self._imported) if changed else frozenset()
        # Nearly every training script sets something in torch, and no definition is the worse.
        return (changed & is_global).union(*declared) - self._libraries

    def globals_changed_by(self, function: str) -> set[str]:
        definitions = (line for line in self._scopes if line.defines and function in line.binds)
        return {name for definition in definitions for name in self.of(definition)}

    def _read(self, statement: Statement) -> list[ast.AST]:
        """The statement's scopes, once their stores, aliases and calls are noted."""
        node = statement.node
        if isinstance(node, ast.FunctionDef):
            self._functions[node.name].append(node)
        methods = []
        if isinstance(node, ast.ClassDef):
            methods = [inner for inner in node.body if isinstance(inner, ast.FunctionDef)]
        for method in methods:
            self._methods[method.name].append(method)
            if method.name == "__init__" and isinstance(node, DEFINITIONS):
                self._functions[node.name].append(method)
        scopes: list[ast.AST] = [*methods] or [node]
        for scope in scopes:
            self._read_scope(scope)
        return scopes

    def _read_scope(self, scope: ast.AST) -> None:
        thrown_away = set()
        for node in ast.walk(scope):  # a statement comes before its expressions
            if isinstance(node, ast.Expr):
                thrown_away.add(node.value)
            elif isinstance(node, ast.Call):
                self._calls.append(Call(scope, node, node in thrown_away))
            elif isinstance(node, (ast.Attribute, ast.Subscript)):
                if not isinstance(node.ctx, ast.Load):
                    self._store(scope, node)
            elif isinstance(node, ast.AugAssign):
                self._store(scope, node.target)
            elif isinstance(node, ast.Assign):
                self._alias(scope, node.targets[0], node.value)
            elif isinstance(node, ast.For):
                self._alias(scope, node.target, node.iter)

    def _store(self, scope: ast.AST, target: ast.expr) -> None:
        self._stored.update(Variable(scope, name) for name in _roots(target))

    def _alias(self, scope: ast.AST, target: ast.expr, value: ast.expr) -> None:
        for node in ast.walk(target):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                owners = (Variable(scope, name) for name in _roots(value))
                self._spreads[Variable(scope, node.id)].update(owners)

    def _follow(self, call: Call) -> None:
        """Note what the call may change among its arguments and its object."""
        function = call.node.func
        for keyword in call.node.keywords:
            if keyword.arg in RECEIVES_THE_RESULT:
                self._store(call.scope, keyword.value)
        if isinstance(function, ast.Name):
            self._follow_function(call, function.id, self._imported.get(function.id))
        elif isinstance(function, ast.Attribute):
            owner = next(_roots(function.value), "")
            origin = self._imported.get(owner)
            if origin and not origin.name and isinstance(function.value, ast.Name):
                self._follow_function(call, owner, origin._replace(name=function.attr))
            elif owner in self._libraries:
                self._follow_library(call, function.attr)
            else:
                self._follow_method(call, function, origin.effects if origin else self)

    def _follow_function(self, call: Call, name: str, origin: Imported | None) -> None:
        if origin:
            for function in origin.effects._functions.get(origin.name, []):
                self._pass(call, call.node.args, function, origin.effects)
            if call.is_for_effect:
                self._follow_globals(call, origin)
        elif name in self._functions:
            for function in self._functions[name]:
                self._pass(call, call.node.args, function, self)
        else:
            self._follow_library(call, name)

    def _follow_globals(self, call: Call, function: Imported) -> None:
        """Another file's function may change a global of that file, which this one has imported."""
        if changed := function.effects.globals_changed_by(function.name):
            for name, origin in self._imported.items():
                if origin.effects is function.effects and origin.name in ("", *changed):
                    self._stored.add(Variable(call.scope, name))

    def _follow_library(self, call: Call, function: str) -> None:
        if call.node.args and IN_PLACE.fullmatch(function):
            self._store(call.scope, call.node.args[0])

    def _follow_method(self, call: Call, function: ast.Attribute, home: Effects) -> None:
        """The object's class is unknown, so any of the user's methods of that name may be meant."""
        name = function.attr
        methods = home._methods.get(name, [])
        # Every class has these, so to follow each call to each would take quadratic time.
        if name not in ("__init__", "forward") and call.is_for_effect:
            for method in methods:
                self._pass(call, [function.value, *call.node.args], method, home, is_bound=True)
        is_librarys = not methods or name in CONTAINER_METHODS
        is_output = OUTPUT.fullmatch(name) or name in PATH_METHODS
        if call.is_for_effect and is_librarys and not is_output:
            self._store(call.scope, function.value)

    def _pass(
        self,
        call: Call,
        arguments: list[ast.expr],
        function: ast.FunctionDef,
        home: Effects,
        is_bound: bool = False,
    ) -> None:
        """An argument changes if the parameter that it is given to does."""
        parameters = parameters_of(function)
        if function.name == "__init__" and not is_bound:
            parameters = parameters[1:]
        given = [*zip(parameters, arguments), *((k.arg, k.value) for k in call.node.keywords)]
        for parameter, argument in given:
            if home is self:
                owners = (Variable(call.scope, name) for name in _roots(argument))
                self._spreads[Variable(function, str(parameter))].update(owners)
            elif parameter in home._changed[function]:
                self._store(call.scope, argument)


def _roots(expression: ast.expr) -> Iterator[str]:
    """The variables whose value, or a part of whose value, the expression gives."""
    if isinstance(expression, ast.Name):
        yield expression.id
    elif isinstance(expression, (ast.Attribute, ast.Subscript, ast.Starred)):
        yield from _roots(expression.value)
    elif isinstance(expression, (ast.Tuple, ast.List)):
        for element in expression.elts:
            yield from _roots(element)
    elif isinstance(expression, ast.Call):
        function = expression.func
        if isinstance(function, ast.Attribute) and function.attr in GIVES_A_PART:
            yield from _roots(function.value)
        elif isinstance(function, ast.Name) and function.id in GIVES_A_PART:
            for argument in expression.args:
                yield from _roots(argument)
