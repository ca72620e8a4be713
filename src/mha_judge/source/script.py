"""A Python file or notebook, of which only the statements that a name needs are run."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .. import overlay
from ..arrays.adapting import Adapter, adapting
from ..messages import Joined, Message
from .annotations import undefined_in_annotations
from .effects import Effects, Imported
from .imports import file_of_import
from .lazy import ASKS_FOR, make_lazy
from .names import backward_of
from .needs import Needs
from .notebook import GIVEN_NAMES, module_meant
from .statement import IMPORTS, Statement, compiled, statements_of, written_origin
from .text import Source, read_source

MODULE = "submission"


class _Builtins(dict[str, Any]):
    """A copy of the builtins that also finds those added later, such as the tracer's hooks."""

    def __missing__(self, name: str) -> Any:
        return vars(builtins)[name]


class Script:
    def __init__(self, source: Source, neighbours: dict[Path, Script] | None = None) -> None:
        self.source, self.file = source, str(source.path)
        self.failures: dict[str, BaseException] = {}  # why a name that it needs is unbound
        self._neighbours = {} if neighbours is None else neighbours  # shared, so each is read once
        self._effects: dict[str, Effects | None] = {}
        self._needs: dict[str, Needs] = {}
        self._needed: dict[str, list[Statement]] = {}
        self._written: dict[str, ModuleType] = {}
        self._adapted: dict[Message, None] = {}  # the notes of each adapter

    @cached_property
    def statements(self) -> list[Statement]:
        return statements_of(self.source)

    def notes(self) -> list[Message]:
        """A warning for each cell that could not be read, for annotations, and for a GPU's code."""
        errors = dict.fromkeys(s.code for s in self.statements if isinstance(s.code, SyntaxError))
        places = [(self.source.place(error.lineno or 1), error.msg) for error in errors]
        note = Message("cell {cell} was left out, since Python refuses its line {line}: {reason}")
        notes = [
            note.filled(cell=at.cell, line=at.line, reason=why) for at, why in places if at.cell
        ]
        if not self.source.places and (names := undefined_in_annotations(self.statements)):
            note = Message(
                "its annotations use {names}, which it never defines; before Python 3.14 the file "
                "will not load, unless the site supplies that"
            )
            notes.append(note.filled(names=Joined(names)))
        return [*notes, *self._adapted]

    def compile(self, tree: ast.Module | str) -> CodeType:
        return compiled(self.source, tree)

    # ---- Choosing

    def needed(self, name: str) -> list[Statement]:
        """The statements that `name` depends on, in the order of the file."""
        if name not in self._needed:
            self._needed[name] = self.needed_in(self._home(name), [name, *self._companions(name)])
        return self._needed[name]

    def _companions(self, name: str) -> list[str]:
        """The backward pass that goes with a function, if the file has one."""
        functions = [s.node.name for s in self.statements if isinstance(s.node, ast.FunctionDef)]
        companion = backward_of(name, functions) if name in functions else None
        return [companion] if companion else []

    def needed_in(self, module: str, names: Collection[str]) -> list[Statement]:
        """The same for names of a module that a notebook writes, or of "", the file itself."""
        return self.needs(module).of(names, filter(self._affects_imports, self.of_module(module)))

    def of_module(self, module: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.module == module]

    def needs(self, module: str) -> Needs:
        if module not in self._needs:
            effects = self._effects_in(module)
            assert effects
            self._needs[module] = Needs(self.of_module(module), effects)
        return self._needs[module]

    def _effects_in(self, module: str) -> Effects | None:
        """None while they are being worked out, as when two files import each other."""
        if module not in self._effects:
            self._effects[module] = None
            statements = self.of_module(module)
            self._effects[module] = Effects(statements, dict(self._imported(statements)))
        return self._effects[module]

    def _imported(self, statements: list[Statement]) -> Iterator[tuple[str, Imported]]:
        """Each name that these statements take from another file of the user's."""
        for statement in statements:
            if not isinstance(statement.node, IMPORTS):
                continue
            file, name = file_of_import(statement.node, self.source.path)
            effects = self._effects_of_file(file) if file else None
            if written := written_origin(self.source, statement):
                effects, name = self._effects_in(written), statement.node.names[0].name
            if effects and name == "*":
                yield from ((bound, Imported(effects, bound)) for bound in effects.names)
            elif effects:
                yield from ((bound, Imported(effects, name)) for bound in statement.binds)

    def _effects_of_file(self, file: Path) -> Effects | None:
        script = self.neighbour(file)
        return script._effects_in("") if script else None

    def neighbour(self, file: Path) -> Script | None:
        if file not in self._neighbours:
            with suppress(OSError, SyntaxError, ValueError):  # its import will say so
                self._neighbours[file] = Script(read_source(file), self._neighbours)
        return self._neighbours.get(file)

    def _home(self, name: str) -> str:
        """The written module that has the last word on a name, or "" for the submission itself."""
        binders = [statement.module for statement in self.statements if name in statement.binds]
        home = next(iter(binders), "")
        if not any(self.source.modules):
            return home
        for statement in self.statements:
            if statement.module:
                if statement.defines and name in statement.binds:
                    home = statement.module
            elif name in statement.assigns_into and "" in binders:
                home = ""  # only the notebook's own statements apply the change
            elif name in statement.binds and isinstance(statement.node, ast.ImportFrom):
                origin = written_origin(self.source, statement)
                is_renamed = statement.node.names[0].asname is not None
                home = origin if origin in binders and not is_renamed else ""
            elif name in statement.binds and (statement.defines or statement.is_broken):
                home = ""
        return home

    def _affects_imports(self, statement: Statement) -> bool:
        """Whether it is `import *`, or decides where modules and files are looked for."""
        if statement.defines or statement.is_broken or written_origin(self.source, statement):
            return False
        if "*" in statement.declared:
            return True
        sets_path = "sys" in statement.reads and "path" in statement.declared
        return sets_path or ("os" in statement.reads and "chdir" in statement.declared)

    # ---- Running

    def run(self, statements: list[Statement], scope: dict[str, Any]) -> None:
        """A statement that fails costs only the names that it binds."""
        scope[ASKS_FOR] = {name for statement in statements for name in statement.mentions}
        lost: set[str] = set()
        for statement in statements:
            self.run_one(statement, scope, lost)

    def run_one(self, statement: Statement, scope: dict[str, Any], lost: set[str]) -> None:
        """`lost` holds the names whose statements have failed so far."""
        try:
            if isinstance(statement.code, SyntaxError):
                raise statement.code
            self._adapted.update(execute(statement.code, scope).notes)
            lost -= statement.binds
        except (Exception, SystemExit) as error:
            self.failures.update(dict.fromkeys(statement.binds, error))
            is_code = statement.defines or statement.is_broken
            if is_code or written_origin(self.source, statement) or statement.reads & lost:
                lost |= statement.binds
                for name in statement.binds:
                    scope.pop(name, None)  # or an earlier draft would be judged in its place

    def given_names(self) -> dict[str, Any]:
        """What a notebook's code finds in its scope before any of it runs."""
        names: dict[str, Any] = dict(GIVEN_NAMES) if self.source.blocks else {}
        if any(self.source.modules):
            names["__builtins__"] = _Builtins(vars(builtins), __import__=self._import)
        return names

    def _import(
        self, name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
    ) -> Any:
        """As `__import__`, but a file that the notebook writes comes from its cells."""
        module = module_meant(name, self.source.modules)
        wants_package = "." in name and not names
        if not module or wants_package:
            return builtins.__import__(name, scope, local, names, level)
        if module not in self._written:
            self._written[module] = ModuleType(MODULE)  # @dataclass looks it up in sys.modules
            vars(self._written[module]).update(self.given_names())
            make_lazy(self._written[module], self, module)
        return self._written[module]


def execute(code: CodeType, scope: dict[str, Any]) -> Adapter:
    """As `exec`, but it sees a top-level `await` through."""
    with adapting() as adapter, overlay.traced():
        result = eval(code, scope)
        if inspect.iscoroutine(result):
            import asyncio  # slow to import, and seldom needed

            asyncio.run(result)
    return adapter
