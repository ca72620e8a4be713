"""From edited texts to the lines that the user will paste, proved to be the program that passed."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ...source.text import Source
from ..finding import Fix, Mend
from .edit import THEN


def fixes_for(mends: Sequence[Mend], final: str | None, source: Source) -> list[Fix | None]:
    """A fix for each edit, or None for all if one cannot be pasted.

    Edits keep the numbering of the lines. Those that overlap make one fix, the first's. `final` is
    the text that was tested, if it is not the last edit's.
    """
    spans = _joined([_changed(m.before.split("\n"), m.after.split("\n")) for m in mends])
    fixes = [
        _fix(span, (final or mends[-1].after).split("\n"), source) if span else None
        for span in spans
    ]
    if any(span and not fix for span, fix in zip(spans, fixes)):
        return [None] * len(fixes)
    return fixes


def _changed(before: list[str], after: list[str]) -> range:
    changed = [i for i, (old, new) in enumerate(zip(before, after)) if old != new]
    return range(changed[0], changed[-1] + 1)


def _joined(spans: list[range]) -> list[range]:
    for i in reversed(range(len(spans))):
        for j in range(i + 1, len(spans)):
            if set(spans[i]) & set(spans[j]):
                both = [*spans[i], *spans[j]]
                spans[i], spans[j] = range(min(both), max(both) + 1), range(0)
    return spans


def _fix(span: range, tested: list[str], source: Source) -> Fix | None:
    """The fix. None unless the lines are together in the file, and mean what was tested."""
    places = [source.place(i + 1) for i in span]
    first, last = places[0], places[-1]
    if any(place.is_rewritten for place in places):
        return None
    if first.cell != last.cell or last.line - first.line != len(span) - 1:
        return None
    start, end = next(((a, b) for a, b in source.blocks if a <= span[0] < b), (0, len(tested)))
    for breaks_lines in (True, False):  # after `for ...:` on one line, a break ends the loop
        laid_out = [_laid_out(tested[i], source.lines[i], breaks_lines) for i in span]
        new = [line for lines in laid_out for line in lines]
        pasted = [*tested[start : span.start], *new, *tested[span.stop : end]]
        if _meaning(pasted) == _meaning(tested[start:end]):
            shown = [
                place.margin + line for place, lines in zip(places, laid_out) for line in lines
            ]
            old = [place.margin + source.lines[i] for place, i in zip(places, span)]
            return Fix(first.line, last.line, "\n".join(shown), "\n".join(old))
    return None


def _laid_out(line: str, original: str, breaks_lines: bool) -> list[str]:
    """The lines to show for one tested line. There are none if an edit emptied it."""
    if line == original:
        return [line]
    if not line.strip():
        return []
    if not breaks_lines or THEN in original:  # its author likes them on one line
        return [line.rstrip()]
    indentation = line[: len(line) - len(line.lstrip())]
    return line.replace(THEN, f"\n{indentation}").rstrip().split("\n")


def _meaning(lines: list[str]) -> str:
    try:
        return ast.dump(ast.parse("\n".join(lines)))
    except SyntaxError:
        return ""
