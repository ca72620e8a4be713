"""Pictures, drawn with the optional matplotlib."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..attention.problem import Array, Problem
from ..files import check_writable, draft_of
from ..messages import Joined, Message, Text, UsageError, lines
from .language import ENGLISH, speaking, spoken, text
from .terminal import inert

FORMATS = (".png", ".svg", ".pdf", ".jpg")
CHINESE_FONT = re.compile("YaHei|SimHei|PingFang|Hiragino Sans GB|Heiti|Sans CJK|WenQuanYi")


def check_plot(path: Path) -> None:
    """Raise now if the plot could not be drawn or saved, so that no work is lost."""
    if path.suffix.lower() not in FORMATS:
        raise UsageError(
            "{path}: a plot's name must end in one of {endings}", path=path, endings=Joined(FORMATS)
        )
    check_writable(path, force=True)
    new_figure(1, 1)


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib import rcParams
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("--plot needs the `plot` extra: pip install matplotlib") from None
    if spoken() != ENGLISH and _chinese_fonts():
        rcParams["font.family"] = ["DejaVu Sans", *_chinese_fonts()]
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def _chinese_fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    return sorted({font.name for font in fontManager.ttflist if CHINESE_FONT.search(font.name)})


def label(message: Text) -> str:
    """The words, in English where no font has others. matplotlib would read $...$ as a formula."""
    with speaking(spoken() if _chinese_fonts() else ENGLISH):
        return inert(text(message)).replace("$", r"\$")


def save(figure: Any, path: Path) -> None:
    with draft_of(path) as draft:
        figure.savefig(draft)


def plot_weights(path: Path, name: str, problem: Problem, weights: Array) -> None:
    count = len(weights)
    columns = min(count, max(4, math.isqrt(count)))
    rows = math.ceil(count / columns)
    figure = new_figure(max(3 * columns + 1, 6), 3 * rows + 0.5)
    # On a long input, a few peaks would leave all the other weights white.
    top = min(weights.max(), 8 / problem.T)
    extend = "max" if top < weights.max() else "neither"
    for i, head in enumerate(weights):
        axes = figure.add_subplot(rows, columns, i + 1, title=label(Message("head {i}", i=i)))
        image = axes.imshow(head, vmin=0, vmax=top, cmap="Blues", aspect="auto")
        axes.set(xlabel=label(Message("key")), ylabel=label(Message("query")))
        axes.locator_params(integer=True, min_n_ticks=1, nbins=6)
        if problem.T <= 6:  # more numbers would not fit
            for (t, j), weight in np.ndenumerate(head):
                ink = "white" if weight > top / 2 else "black"
                axes.text(j, t, f"{weight:.2f}", ha="center", va="center", color=ink)
    figure.colorbar(image, ax=figure.axes, label=label(Message("weight")), extend=extend)
    queries = len(weights[0])
    title: Text = Message("{name}: {sizes}", name=name, sizes=problem.dimensions)
    if (count, queries) != (problem.h, problem.T):
        part = Message("heads: {heads} of {h}; queries: {queries} of {T}")
        title = lines(title, part.filled(heads=count, h=problem.h, queries=queries, T=problem.T))
    figure.suptitle(label(title))
    save(figure, path)
