"""A file's top-level statements, each with the names that it binds and reads."""

from __future__ import annotations
import __future__

import ast
import dis
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from types import CodeType

from .notebook import module_meant
from .text import Source

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

# What a line seems to do, in a cell that Python refuses.
SEEMS_TO_DEFINE = re.compile(r"[^A-Za-z#]*(?:async +)?(def|class)\s+([A-Za-z_][A-Za-z_0-9]*)")
SEEMS_A_METHOD = re.compile(r"\s+def \w+\(\s*self\b")
SEEMS_TO_BIND = re.compile(
    r"\s*(?:from \S+ )?import ([^#]*)"
    r"|\s*([\w, ]+?)(?::[^=]+)?\s*[-+*/@]*=(?!=)"  # a, b = ...
    r"|\s*(\w+)[.\[][^=(#]*=(?!=)"  # Attention.forward = ...
    r"|\s*@[\w.]+\((\w+)"  # @add_to_class(Attention)
)


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    code: CodeType | SyntaxError  # an error stands for the definitions of a cell that is broken
    binds: frozenset[str]
    reads: frozenset[str] = frozenset()
    module: str = ""  # of a file that a notebook writes, whose names are its own

    @property
    def is_broken(self) -> bool:
        return isinstance(self.code, SyntaxError)

    @property
    def defines(self) -> bool:
        return isinstance(self.node, DEFINITIONS)

    @property
    def is_plain(self) -> bool:
        """Whether it is neither a definition nor an import."""
        return not (self.is_broken or isinstance(self.node, DEFINITIONS + IMPORTS))

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.node))

    @cached_property
    def _interface(self) -> list[ast.FunctionDef | ast.ClassDef]:
        """The definition, and its methods. What is defined within a function is local."""
        found = [self.node] if isinstance(self.node, DEFINITIONS) else []
        for definition in found:
            if isinstance(definition, ast.ClassDef):
                found += [inner for inner in definition.body if isinstance(inner, DEFINITIONS)]
        return found

    @cached_property
    def parameters(self) -> frozenset[str]:
        functions = [node for node in self._interface if isinstance(node, ast.FunctionDef)]
        return frozenset(name for function in functions for name in parameters_of(function))

    @cached_property
    def declared(self) -> frozenset[str]:
        """The names that its author stands by. Comments, locals and aliases are none of them."""
        found = {definition.name for definition in self._interface} | self.parameters
        if not isinstance(self.node, IMPORTS):
            found |= self.binds
        for node in self.nodes:
            if isinstance(node, ast.Attribute):
                found.add(node.attr)
            elif isinstance(node, ast.alias):
                found.update(node.name.split("."))
            elif isinstance(node, ast.ImportFrom):
                found.update((node.module or "").split("."))
        return frozenset(found)

    @cached_property
    def assigns_into(self) -> set[str]:
        """The variables whose parts it sets in so many words, as `Attention.forward = ...` does."""
        calls = list(getattr(self.node, "decorator_list", []))  # as in @add_to_class(Attention)
        if isinstance(self.node, ast.Expr) and "setattr" in self.reads:
            calls.append(self.node.value)
        owners = [call.args[0] for call in calls if isinstance(call, ast.Call) and call.args]
        if not self.defines:
            parts = (n for n in self.nodes if isinstance(n, (ast.Attribute, ast.Subscript)))
            owners += [part.value for part in parts if isinstance(part.ctx, ast.Store)]
        return {owner.id for owner in owners if isinstance(owner, ast.Name)}

    @property
    def mentions(self) -> set[str]:
        """Every variable in its text, also in an annotation."""
        return {node.id for node in self.nodes if isinstance(node, ast.Name)}

    @property
    def called(self) -> set[str]:
        """The variables that it calls as functions."""
        functions = (node.func for node in self.nodes if isinstance(node, ast.Call))
        return {function.id for function in functions if isinstance(function, ast.Name)}

    @property
    def attributes(self) -> set[str]:
        """Those that it reads, of any object."""
        nodes = (node for node in self.nodes if isinstance(node, ast.Attribute))
        return {node.attr for node in nodes if isinstance(node.ctx, ast.Load)}

    @property
    def keys(self) -> Iterator[str]:
        """The attributes that it reads of others than itself, and the words that it may look up."""
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        methods = {call.func for call in calls}
        own_calls = (call for call in calls if ast.unparse(call.func).startswith("self.register_"))
        registered = {name for call in own_calls for name in call.args[:1]}
        for node in self.nodes:
            if node in registered:  # it names an attribute of its own
                continue
            is_own = getattr(getattr(node, "value", None), "id", "") == "self"
            if isinstance(node, ast.Attribute) and not (is_own or node in methods):
                yield node.attr
            elif isinstance(node, ast.Constant) and str(node.value).isidentifier():
                yield str(node.value)

    @property
    def span(self) -> range:
        first = min(n.lineno for n in [self.node, *getattr(self.node, "decorator_list", [])])
        return range(first, (self.node.end_lineno or first) + 1)


def parameters_of(function: ast.FunctionDef) -> list[str]:
    given = function.args
    return [parameter.arg for parameter in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def statements_of(source: Source) -> list[Statement]:
    blocks = source.blocks or [(0, len(source.lines))]
    modules = source.modules or ["" for _ in blocks]
    found: list[Statement] = []
    for (start, end), module in zip(blocks, modules):
        found += [replace(statement, module=module) for statement in _read(source, start, end)]
    return [part for statement in found for part in _spelt_out(source, statement, found)]


def compiled(source: Source, tree: ast.Module | str) -> CodeType:
    # Annotations stay unevaluated: practice sites supply names for them that we lack.
    flags = __future__.annotations.compiler_flag
    if source.blocks:
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return compile(tree, str(source.path), "exec", flags, True)


def written_origin(source: Source, statement: Statement) -> str:
    """The module, written by a notebook's cell, that a statement imports names from, or ""."""
    if isinstance(statement.node, ast.ImportFrom) and statement.node.module:
        return module_meant(statement.node.module, source.modules)
    return ""


def _read(source: Source, start: int, end: int) -> list[Statement]:
    """The statements of a block, or stand-ins that fail for the names it seems to bind."""
    lines = source.lines
    text = "\n" * start + "\n".join(lines[start:end])
    try:
        return [_statement(source, node) for node in _units(ast.parse(text, str(source.path)))]
    except SyntaxError as error:
        error.lineno = min(error.lineno or end, end)
        error.text = lines[error.lineno - 1]
        earlier = set(lines[:start])
        stubs = [
            Statement(ast.parse("\n" * at + stub).body[0], error, frozenset([name]))
            for at in range(start, end)
            for name, stub in _stubs(lines[at], earlier)
        ]
        # A cell that seems to bind nothing is still named in the report.
        return stubs or [Statement(ast.parse("\n" * start + "pass").body[0], error, frozenset())]


def _spelt_out(source: Source, statement: Statement, every: list[Statement]) -> list[Statement]:
    """The statement, or for `import *` from a written file, one import for each name."""
    module, node = written_origin(source, statement), statement.node
    if not (module and isinstance(node, ast.ImportFrom) and node.names[0].name == "*"):
        return [statement]
    names = sorted({name for other in every if other.module == module for name in other.binds})
    aliases = [ast.copy_location(ast.alias(name, None), node) for name in names]
    imports = [ast.ImportFrom(**{**vars(node), "names": [alias]}) for alias in aliases]
    return [replace(_statement(source, line), module=statement.module) for line in imports]


def _statement(source: Source, node: ast.stmt) -> Statement:
    code = compiled(source, ast.Module([node], []))
    binds = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_NAME"}
    reads = set(_globals_read(code))
    if isinstance(node, ast.ClassDef):  # a dataclass or a validator looks up its fields' types
        fields = (inner for inner in node.body if isinstance(inner, ast.AnnAssign))
        reads.update(*(_variables(field.annotation) for field in fields))
    elif not isinstance(node, ast.FunctionDef):
        reads -= set(_own_variables(node))
    return Statement(node, code, frozenset(binds), frozenset(reads))


def _globals_read(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


def _own_variables(statement: ast.stmt) -> Iterator[str]:
    """The `f` of `with open(path) as f`, and the `i` of a loop. No other statement's is meant."""
    for node in ast.walk(statement):
        if isinstance(node, ast.For):
            target, given = node.target, node.iter
        elif isinstance(node, ast.withitem) and node.optional_vars:
            target, given = node.optional_vars, node.context_expr
        else:
            continue
        yield from _variables(target) - _variables(given)


def _variables(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def _stubs(line: str, earlier: set[str]) -> list[tuple[str, str]]:
    """Each name that a line of a broken cell seems to bind, with a statement to stand for it."""
    defines = SEEMS_TO_DEFINE.match(line)
    if defines and not SEEMS_A_METHOD.match(line):
        kind, name = defines.groups()
        return [] if keyword.iskeyword(name) else [(name, f"{kind} {name}(): pass")]
    binds = SEEMS_TO_BIND.match(line)
    is_repeated = line in earlier and "import " in line  # it would change nothing
    if not binds or is_repeated:
        return []
    return [(name, "pass") for name in re.findall(r"\w+", " ".join(binds.groups("")))]


def _units(tree: ast.Module) -> Iterator[ast.stmt]:
    """The top-level statements, with one import to each, and without the `__main__` block."""
    for node in tree.body:
        if isinstance(node, IMPORTS):
            for alias in node.names:
                yield type(node)(**{**vars(node), "names": [alias]})
        elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
            yield node
