"""An edit that ends a crash by giving a layer another size.

The judge's weights were laid out for the layers as they are, so they cannot test it. It is a guess,
until the edited text has been judged anew.
"""

from __future__ import annotations

from dataclasses import replace

from ...attention.problem import Problem
from ...source.text import Declined
from ..tracing.rerun import Rerunner
from ..tracing.trace import Trace
from .edit import Edit

MOST_TRIED = 300  # a second at most, since most stop as soon as the layers are built


def resizing_a_layer(
    rerunner: Rerunner, trace: Trace, edits: list[Edit], control: Problem
) -> Edit | None:
    """The first with which the module runs on its own weights, at other sizes too."""
    if not trace.run.crash:
        return None
    loaded = rerunner.loaded
    unwired = Rerunner(replace(loaded, binding=loaded.binding.unwired()))
    for edit in [edit for edit in edits if _changes_a_size(trace, edit)][:MOST_TRIED]:
        text = edit.applied(trace.code)
        runs = (unwired.run(text, problem) for problem in (trace.problem, control))
        gives_numbers = all(run.outcome.output is not None for run in runs)
        if gives_numbers and isinstance(rerunner.run(text, trace.problem).crash, Declined):
            return edit
    return None


def _changes_a_size(trace: Trace, edit: Edit) -> bool:
    step = trace.recorder.samples.get(edit.node)
    is_a_size = step is not None and step.kind.type == "int"
    return is_a_size and trace.code.is_in_constructor(edit.node) and not edit.leaves_unused
