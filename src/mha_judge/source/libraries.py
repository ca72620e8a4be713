"""Array libraries that the judge cannot call. It declines them before it imports anything."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from ..messages import Message
from .statement import IMPORTS, Statement
from .text import Declined

OTHERS = {
    **dict.fromkeys(("jax", "flax", "haiku", "equinox"), "JAX"),
    **dict.fromkeys(("keras", "tf_keras"), "Keras"),
    "tensorflow": "TensorFlow",
    "paddle": "PaddlePaddle",
    "mindspore": "MindSpore",
    "mxnet": "MXNet",
    "mlx": "MLX",
    "cupy": "CuPy",
    "tinygrad": "tinygrad",
}


def decline_other_libraries(
    name: str, needed: Sequence[Statement], more: Iterable[str] = ()
) -> None:
    """It raises if the statements use one, or if one is among the modules in `more`."""
    used = {word for line in needed if line.defines for word in line.mentions}
    imports = (node for line in needed for node in line.nodes if isinstance(node, IMPORTS))
    modules = [module for node in imports for bound, module in _bound_by(node) if bound in used]
    for module in (*modules, *more):
        if library := OTHERS.get(module.partition(".")[0]):
            reason = Message(
                "{name} was not judged: it is written for {library}, and the judge knows only "
                "lists, NumPy and PyTorch."
            )
            raise Declined(reason.filled(name=name, library=library))


def _bound_by(node: ast.Import | ast.ImportFrom) -> list[tuple[str, str]]:
    """Each name that it binds, with the module that this comes from."""
    if isinstance(node, ast.ImportFrom):
        return [(a.asname or a.name, "" if node.level else node.module or "") for a in node.names]
    return [(a.asname or a.name.partition(".")[0], a.name) for a in node.names]
