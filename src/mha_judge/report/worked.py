"""Matrices on the page: a worked solution, and a failing input with both answers."""

from __future__ import annotations

import numpy as np

from ..attention import backward, forward
from ..attention.answer import solve
from ..attention.problem import Array, Problem
from ..calling.form import Form, phrase
from ..messages import Joined, Message, Text, lines
from ..run.verdicts import Trial
from .terminal import say, say_quoted, table

SHOWN = 8  # rows and columns; a larger matrix is summarised by its corner and its range
QUERIES = 256  # rows of scores that are worked out for each head


def show_matrix(title: Text, matrix: Array, shape: tuple[int, ...] | None = None) -> None:
    """Print a matrix under its title. `shape` is that of the whole, if it is cut short."""
    shape = shape or matrix.shape
    values = np.atleast_2d(matrix).astype(float)
    summarised = max(shape) > SHOWN
    corner = values[:3, :6] if summarised else values
    if not summarised:
        heading = Message("{title}  ({shape})")
    elif shape != matrix.shape:
        heading = Message("{title}  ({shape}); its corner")
    else:
        heading = Message(
            "{title}  ({shape}); its corner; all entries lie from {least:.6g} to {most:.6g}",
            least=values.min(),
            most=values.max(),
        )
    say(heading.filled(title=title, shape=" × ".join(map(str, shape))))
    whole = (corner == corner.round()).all()
    cells = [[_cell(value, 0 if whole else 4) for value in row] for row in corner]
    say_quoted(lines(*table(cells, left=0)), "    ")


def _cell(value: float, decimals: int) -> str:
    return f"{value + 0.0:.{decimals}f}" if abs(value) < 1e13 else f"{value:.6g}"


def first_rows(problem: Problem, heads: int) -> forward.Attended:
    """The scores and weights of the first heads and queries, for a problem of any size."""
    p, steps, visible = forward.read(problem), forward.steps_for(problem), problem.visible()
    Q, K, V = (M[:heads] for M in forward.heads_of(p, steps))
    seen = None if visible is None else visible[:QUERIES]
    return forward.attend((Q[:, :QUERIES], K, V), seen, p, steps)


def show_steps(problem: Problem, heads: int) -> None:
    p, d_k, (H, O, _) = forward.read(problem), problem.d_k, solve(problem)
    middle, square = first_rows(p, heads), (p.T, p.key_count)
    say(Message("{sizes}, d_k = {d_k}\n", sizes=p.dimensions, d_k=d_k))
    show_matrix("X", p.X)
    _show_extras(p)
    say(Message("\n1. Project"))
    for name, matrix in zip("QKV", forward.project(p)):
        show_matrix(f"{name} = X W_{name} + b_{name}", matrix)
    if forward.steps_for(p).turn is not forward.turn:
        say(Message("In each head, Q and K then turn by each token's position."))
        for name, M in zip("QK", forward.heads_of(p, forward.steps_for(p))):
            show_matrix(Message("{name}, rotated", name=name), forward.merge(M))
    if p.key_heads < p.h:
        say(Message("The heads use these heads of K and V: {heads}.", heads=p.sharing.tolist()))
    for i, (scores, weights) in enumerate(zip(middle.masked, middle.weights)):
        first, end = i * d_k, (i + 1) * d_k
        step = Message("\n2. Head {i} takes columns {first} to {last} of Q, K and V")
        say(step.filled(i=i, first=first, last=end - 1))
        show_matrix(Message("scores = Q_{i} K_{i}ᵀ / √{d_k}", i=i, d_k=d_k), scores, square)
        show_matrix(Message("weights = softmax of each row"), weights, square)
        show_matrix(Message("H_{i} = weights V_{i}", i=i), H[:, first:end])
    if heads < p.h:
        say(Message("\nThe other {count} heads go the same way.", count=p.h - heads))
    say(Message("\n3. Merge, and project again"))
    show_matrix(Message("H = the heads side by side"), H)
    show_matrix("O = H W_O + b_O", O)
    if p.has(backward.Backward):
        _show_backward(p, heads)


def _show_backward(p: Problem, heads: int) -> None:
    d = backward.differentiate(p)
    say(Message("\n4. Go back, from dO"))
    show_matrix("dH = dO W_Oᵀ", forward.merge(d.dH))
    for i in range(min(heads, p.h)):
        show_matrix(f"dP_{i} = dH_{i} V_{i}ᵀ", d.dP[i])
        show_matrix(f"dS_{i} = P_{i} * (dP_{i} - rowsum(dP_{i} * P_{i}))", d.dS[i])
    show_matrix("dQ = dS K / √d_k", forward.merge(d.dQ))
    show_matrix("dK = dSᵀ Q / √d_k", forward.merge(d.dK))
    show_matrix("dV = Pᵀ dH", forward.merge(d.dV))
    show_matrix("dX = dQ W_Qᵀ + dK W_Kᵀ + dV W_Vᵀ", backward.gradients(p)["X"])


def show_counterexample(trial: Trial, form: Form) -> None:
    problem = trial.problem
    for name, value in problem.as_lists().items():  # as Python, exact and ready to paste
        code = str(value)
        say(f"  {name} = {code if len(code) < 600 else code[:80] + ' ...'}")
    if features := [feature for feature in problem.features if feature not in form.always]:
        say(Message("It is called {how}.", how=phrase(features)))
    _show_extras(problem)
    say()
    title = Message("Expected") if problem.features else Message("Expected, by reference_naive.py")
    _show_answer(title, trial.key.want, problem)
    if trial.outcome.output is not None:
        _show_answer(Message("Yours"), trial.outcome.output, problem)


def _show_answer(title: Text, answer: Array, problem: Problem) -> None:
    if not problem.has(backward.Backward):
        show_matrix(title, answer)
    for name, gradient in backward.in_parts(problem, answer).items():
        show_matrix(Joined([title, f"d{name}"], Message(": ")), gradient)


def _show_extras(problem: Problem) -> None:
    _, keys, values = problem.tokens()
    if keys is not problem.X:
        show_matrix(Message("The tokens for the keys"), keys)
    if values is not problem.X:
        show_matrix(Message("The tokens for the values"), values)
    if problem.has(backward.Backward):
        show_matrix("dO", backward.upstream(problem))
    if starts := sorted({call.span.start for call in problem.calls()}):
        say(Message("A call starts at each of these tokens: {starts}.", starts=starts))
    if (visible := problem.visible()) is not None:
        show_matrix(Message("1 where a query (row) may see a key (column)"), visible)
