"""A module that runs what a name needs only when that name is first asked for.

So `from train import config` gets the configuration, and starts no training.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .statement import Statement

if TYPE_CHECKING:
    from .script import Script

# In a scope: the names that its code mentions, which are all that `import *` need fetch for it.
ASKS_FOR = "__asks_for__"
OwnWork = Callable[[], AbstractContextManager[object]]  # no limit of the submission's holds in it


def make_lazy(
    module: ModuleType, script: Script, part: str = "", own_work: OwnWork = nullcontext
) -> None:
    """`part` names the module within a notebook that writes it."""
    vars(module)["__getattr__"] = _Loader(vars(module), script, part, own_work).look_up


class _Loader:
    def __init__(self, scope: dict[str, Any], script: Script, part: str, own_work: OwnWork) -> None:
        self._scope, self._script, self._part, self._own_work = scope, script, part, own_work
        statements = script.of_module(part)
        self._names = {name for statement in statements for name in statement.binds}
        self._has_star = any("*" in statement.declared for statement in statements)
        self._asked: set[str] = set()
        self._bound_by: dict[Statement, dict[str, Any]] = {}  # for each statement that has run

    def look_up(self, name: str) -> Any:
        if name == "__all__":
            return self._for_star(sys._getframe(1).f_globals.get(ASKS_FOR, self._names))
        self._load([name])
        if name in self._scope:
            return self._scope[name]
        if name in self._script.failures:
            raise self._script.failures[name]
        raise AttributeError(f"{self._part or self._scope['__name__']}.py defines no {name}")

    def _for_star(self, asked: Collection[str]) -> list[str]:
        self._load(["__all__"])
        offered = self._scope.pop("__all__", None)  # or the next `import *` would fetch them all
        self._asked.discard("__all__")
        if offered is None:
            offered = [name for name in asked if not name.startswith("_")]
        names = [name for name in offered if name in asked]
        self._load(names)
        return [name for name in names if name in self._scope]

    def _load(self, names: Collection[str]) -> None:
        new = {name for name in names if self._may_have(name)} - self._asked - self._scope.keys()
        if not new:
            return
        self._asked |= new
        with self._own_work():
            statements = self._script.needed_in(self._part, new)
        wanted = new.union(*(statement.reads for statement in statements))
        settled = dict(self._scope)
        self._scope[ASKS_FOR] = new.union(*(statement.mentions for statement in statements))
        lost: set[str] = set()
        for statement in statements:
            self._run(statement, lost)
        # A later statement, which was not needed, may have the last word on any other name.
        for name in (self._names - wanted) & self._scope.keys():
            del self._scope[name]
        self._scope.update(settled)
        for name, error in self._script.failures.items():
            if name in wanted and name not in self._scope:
                raise error  # now, and not as a NameError within a call

    def _may_have(self, name: str) -> bool:
        return name in self._names or (self._has_star and not name.startswith("_"))

    def _run(self, statement: Statement, lost: set[str]) -> None:
        """Each runs once. Later, it only binds again what it bound, for those that follow it."""
        if statement in self._bound_by and "*" not in statement.declared:
            self._scope.update(self._bound_by[statement])
            return
        self._bound_by[statement] = {}  # a circular import may come back to it
        self._script.run_one(statement, self._scope, lost)
        self._bound_by[statement] = {
            name: self._scope[name] for name in statement.binds if name in self._scope
        }
