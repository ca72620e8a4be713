"""Names that only an annotation uses. The judge does not evaluate them, but Python may."""

from __future__ import annotations

import ast
import builtins
import typing
from collections.abc import Sequence

from .statement import Statement


def undefined_in_annotations(statements: Sequence[Statement]) -> list[str]:
    """Those of its signatures that nothing defines. Practice sites supply the names of `typing`."""
    nodes = [node for statement in statements for node in statement.nodes]
    imported = {(n.asname or n.name).split(".")[0] for n in nodes if isinstance(n, ast.alias)}
    if imported & {"*", "annotations"}:
        return []
    defined = {getattr(node, "name", "") for node in nodes}  # also the T of `def f[T]`
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    known = imported | defined | stored | {*vars(builtins), *typing.__all__}
    annotations = [node.annotation for node in nodes if isinstance(node, ast.arg)]
    annotations += [node.returns for node in nodes if isinstance(node, ast.FunctionDef)]
    parts = (part for annotation in filter(None, annotations) for part in ast.walk(annotation))
    return sorted({part.id for part in parts if isinstance(part, ast.Name)} - known)
