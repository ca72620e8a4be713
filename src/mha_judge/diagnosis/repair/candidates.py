"""All the edits worth trying on a traced program, likeliest first."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, permutations, product

from ...attention.problem import NAMES
from ...messages import Message
from ...recording.code import is_an_update, is_target, own_nodes, stored_names, variable
from ...variants.cache import Stepped
from ..tracing.fingerprints import BARE_PRODUCTS, D_S, PRODUCTS, UNSCALED
from ..tracing.trace import Trace
from .additions import additions, row_terms
from .edit import THEN, Change, Edit, after, grouped, ungrouped
from .editor import Editor, Rewrites
from .moves import moves
from .off_limits import off_limits
from .ranking import NAME, WORD, Ranking, edited, swapped_axes
from .rewrites import rewrites
from .special import special_edits
from .suspects import Suspects

SIZES = ("int", "slice", "range", "tuple", "zip", "map", "generator")
PARTS = [("query", "q", "Q"), ("key", "k", "K"), ("value", "v", "V")]
# Costs, in the units of editor.py.
PER_STEP_BACK = 0.7  # so a wrong name two steps back comes before a missing term at the fault
IN_A_SIGNATURE = 0.5  # for each step back; a function's parameters serve all of its lines
FOR_TWINS = 0.3  # the same slip in Q, K and V comes just after that in one of them
MOST_REORDERINGS = 21  # every pair of seven parameters
MOST_SWAPPED = 5  # arrays in one statement
# Twins differ in their names, and the `past[0]` and `past[1]` of a cache serve as two of those.
WORD_OR_ITEM = re.compile(rf"((?:{NAME})(?:\[\d\])?)")
Twins = dict[ast.AST, list[ast.AST]]


class Candidates:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.code, self.samples = trace, trace.code, trace.recorder.samples
        self.kinds = {node: step.kind for node, step in self.samples.items() if step.has_ended}
        self.off_limits, self.ranking = off_limits(trace.recorder), Ranking(trace)
        self.suspects = Suspects(trace)
        self._names = {variable(node) or getattr(node, "arg", "") for node in self.code.nodes}

    def ranked(self) -> list[Edit]:
        edits, functions_done = list(special_edits(self.trace)), set[ast.AST]()
        distances = self.suspects.distances()
        for statement in filter(self._computes, sorted(distances, key=distances.__getitem__)):
            scope, has_cache = (
                self.trace.recorder.scopes[statement],
                self.trace.problem.has(Stepped),
            )
            editor = Editor(self.code, scope, self.kinds, has_cache)
            function, distance = self.code.function(statement), distances[statement]
            if isinstance(function, ast.FunctionDef) and function not in functions_done:
                functions_done.add(function)
                in_signature = self._of_signature(function, editor)
                edits += [edit.costing(IN_A_SIGNATURE * distance) for edit in in_signature]
            edits += self._of_statement(statement, editor, PER_STEP_BACK * distance)
        edits = [edit for edit in edits if edit.node not in self.off_limits]
        cheapest = {edit.changes: edit for edit in sorted(edits, key=lambda edit: -edit.cost)}
        return sorted(cheapest.values(), key=lambda edit: edit.cost)

    def _computes(self, statement: ast.stmt) -> bool:
        kinds = filter(None, map(self.kinds.get, own_nodes(statement)))
        lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
        crashed = self.trace.run.crash_line in lines
        return crashed or any(k.is_numbers or k.is_object or k.type in SIZES for k in kinds)

    def _of_statement(self, statement: ast.stmt, editor: Editor, extra: float) -> Iterator[Edit]:
        if not hasattr(statement, "body"):
            yield from (edit.costing(extra) for edit in moves(self.code, statement))
        twins = self._twins(statement)
        for edit in self._edits(statement, editor):
            edit = self.ranking.with_unused_names(edit, editor)
            is_sure = edit.cost < 0 and not edit.adds  # by the text alone
            edit = edit if is_sure else edit.costing(extra)._replace(of_distance=extra)
            of_pattern = self.ranking.of_pattern(statement, edit)
            # To make a line like its siblings restores it, and to make it unlike them adds a step.
            adds = of_pattern > 0 if of_pattern else edit.adds
            yield edit.costing(of_pattern)._replace(adds=adds)
            yield from (repeated.costing(FOR_TWINS) for repeated in self._repeated(edit, twins))

    def _edits(self, statement: ast.stmt, editor: Editor) -> Iterator[Edit]:
        is_simple = not hasattr(statement, "body")
        for node in own_nodes(statement):
            if isinstance(node, ast.expr) or (node is statement and is_simple):
                extra = self.ranking.of_place(node, statement)
                yield from self._made(node, rewrites(editor, node), extra)
            if node in self.kinds and isinstance(node, ast.expr) and not is_target(node):
                yield from self._additions(node, statement, editor)
        if is_simple:
            is_alone = len(getattr(self.code.parents[statement], "body", ())) == 1
            cost = 1.2 if isinstance(statement, ast.Assign) and is_an_update(statement) else 1.7
            yield from self._made(statement, [(cost, "pass" if is_alone else " ")])
            yield from self._maximum_subtracted_before(statement)
            yield from self._swapped_names(statement, editor)
            yield from self._size_throughout(statement, editor)
        if isinstance(statement, ast.Assign):
            yield from self._made(statement.value, self._like_its_siblings(statement))
            yield from self._missing_sibling(statement)
            yield from self._update_of_another(statement, editor)
            yield from self._one_for_each(statement)

    def _additions(self, node: ast.expr, statement: ast.stmt, editor: Editor) -> Iterator[Edit]:
        extra = self.ranking.of_place(node, statement) + self.ranking.of_addition(
            node, statement, editor
        )
        added = [*additions(editor, node), *self._scalings(node, editor), *self._row_steps(node)]
        yield from (edit._replace(adds=True) for edit in self._made(node, added, extra))
        yield from self._maximum_subtracted_within(node, statement, editor)

    def _made(
        self, node: ast.AST, options: Iterable[tuple[float, str]], extra: float = 0.0
    ) -> Iterator[Edit]:
        span, old, pointless = self.code.span(node), self.code.of(node), self._pointless(node)
        for cost, text in options:
            is_pointless = text in pointless or ungrouped(text) in pointless
            if not is_pointless and text.count("\n") <= old.count("\n"):
                yield Edit(cost + extra, node, (Change(*span, text),))

    def _pointless(self, node: ast.AST) -> set[str]:
        """What nobody would write there, as in `S = S`, `h // h` or `heads.append(heads)`."""
        outer, texts = self.code.parents[node], {"", self.code.of(node)}
        cancels = isinstance(getattr(outer, "op", None), (ast.FloorDiv, ast.Sub))
        if cancels or swapped_axes(outer) or isinstance(outer, ast.Assign):
            sides = (side for side in ast.iter_child_nodes(outer) if isinstance(side, ast.expr))
            texts.update(map(self.code.of, sides))
        if isinstance(outer, ast.Call) and getattr(outer.func, "attr", "") == "append":
            texts.add(self.code.of(vars(outer.func)["value"]))  # NumPy never gets to its end
        if isinstance(getattr(outer, "op", None), ast.Pow):
            texts.update(("0", "0.0"))
        return texts | {f"self.{text}" for text in texts} if cancels else texts

    # ---- Edits that need more than one node

    def _of_signature(self, function: ast.FunctionDef, editor: Editor) -> Iterator[Edit]:
        for default in function.args.defaults:
            yield from self._made(default, rewrites(editor, default), 0.3)
        own = [p for p in function.args.args if p.arg in editor.scope]  # which leaves out text
        texts = {p.arg: self.code.of(p) for p in own}

        def reordered(cost: float, names: dict[ast.arg, str]) -> Edit:
            changes = (Change(*self.code.span(p), texts[name]) for p, name in names.items())
            return Edit(cost, next(iter(names)), tuple(changes))

        yield from self._axis_throughout(function)
        if texts.keys() - {"self"} != set(NAMES):
            for first, second in islice(combinations(own, 2), MOST_REORDERINGS):
                yield reordered(2, {first: second.arg, second: first.arg})
        elif misplaced := {p: name for p, name in zip(own[-len(NAMES) :], NAMES) if p.arg != name}:
            yield reordered(-3, misplaced)  # the statement's names in another order: a sure slip

    def _axis_throughout(self, function: ast.FunctionDef) -> Iterator[Edit]:
        """The last axis for another, in both a softmax's maximum and its sum."""
        axes = defaultdict(list)
        for node in ast.walk(function):
            if isinstance(node, ast.keyword) and node.arg in ("axis", "dim"):
                axes[self.code.of(node.value)].append(node.value)
        for axis, nodes in axes.items():
            if len(nodes) == 2 and re.fullmatch(r"\d|-[2-9]", axis):
                nodes.sort(key=self.code.span)
                yield Edit(0.8, nodes[0], tuple(Change(*self.code.span(n), "-1") for n in nodes))

    def _row_steps(self, node: ast.AST) -> Rewrites:
        name = variable(node)
        if name and self.trace.has_data(self.samples[node]):
            for i, term in enumerate(row_terms(name, self.kinds[node])):
                yield 2.2 + i / 8, grouped(f"{name} {term}")

    def _scalings(self, node: ast.AST, editor: Editor) -> Rewrites:
        """A missing scale belongs where Q Kᵀ is made or copied, and again on the way back."""
        step, kind = self.samples[node], self.kinds[node]
        is_made = kind.type == "float" or (kind.type != "list" and step in self.trace.made)
        is_copied = variable(node) and isinstance(self.code.parents[node], ast.Assign)
        contents = self.trace.contents(step) if is_made or is_copied else None
        is_known = contents and contents.quantities[0] in (PRODUCTS, BARE_PRODUCTS, D_S, *UNSCALED)
        if is_known or (self.trace.table.knows_only_tokens and step in self.trace.squares[:1]):
            for i, width in enumerate(editor.widths()):
                yield 1.2 + i / 100, grouped(f"{editor.operand(node)} / {editor.root(width)}")
            for factor, sign in product(editor.named("float"), "*/"):
                yield 1.2, grouped(f"{editor.operand(node)} {sign} {factor}")

    def _maximum_subtracted_within(
        self, node: ast.AST, statement: ast.stmt, editor: Editor
    ) -> Iterator[Edit]:
        """`exp(long)` becomes two lines, so that the maximum can be subtracted by name."""
        called, text = getattr(self.code.parents[node], "func", None), self.code.of(node)
        if not (called and self.code.of(called).endswith("exp")) or variable(node) or "\n" in text:
            return
        name = next((name for name in ("S", "scores") if name not in editor.scope), "logits")
        if terms := row_terms(name, self.kinds[node]):
            start, _ = self.code.span(statement)
            named = Change(start, start, f"{name} = {text}{THEN}")
            yield Edit(
                2.4, node, (Change(*self.code.span(node), f"{name} {terms[0]}"), named), adds=True
            )

    def _maximum_subtracted_before(self, statement: ast.stmt) -> Iterator[Edit]:
        """`S = S - S.max(...)`, before a statement that reads S more than once."""
        read = [node for node in own_nodes(statement) if variable(node) and node in self.kinds]
        (start, _), counts = self.code.span(statement), Counter(map(variable, read))
        for name, node in {variable(node): node for node in reversed(read)}.items():
            if counts[name] > 1 and (terms := row_terms(name, self.kinds[node])):
                line = Change(start, start, f"{name} = {name} {terms[0]}{THEN}")
                yield Edit(2.1, node, (line,), adds=True)

    def _swapped_names(self, statement: ast.stmt, editor: Editor) -> Iterator[Edit]:
        """`Q @ K.T` for `K @ Q.T`."""
        span = self.code.span
        read = [node for node in own_nodes(statement) if variable(node) and not is_target(node)]
        arrays = sorted((node for node in read if editor.kind(node).shape), key=span)
        for first, second in combinations(arrays[:MOST_SWAPPED], 2):
            if self.kinds[first] == self.kinds[second] and variable(first) != variable(second):
                changes = (
                    Change(*span(first), variable(second)),
                    Change(*span(second), variable(first)),
                )
                yield Edit(1.3, first, changes)

    def _size_throughout(self, statement: ast.stmt, editor: Editor) -> Iterator[Edit]:
        """One change at each use of a size: `i * d_k` for `i` in `i, i + d_k`."""
        reads = defaultdict(list)
        for node in own_nodes(statement):
            if variable(node) and not is_target(node) and editor.kind(node).type == "int":
                reads[variable(node)].append(node)
        for (name, nodes), other in product(reads.items(), editor.ints):
            if len(nodes) > 1 and other != name:
                for cost, text in (1.6, other), (1.4, grouped(f"{name} * {other}")):
                    changes = (Change(*self.code.span(node), text) for node in nodes)
                    yield Edit(cost, nodes[0], tuple(changes))

    def _update_of_another(self, statement: ast.Assign, editor: Editor) -> Iterator[Edit]:
        """`k = turn(k)` for `v = turn(v)`."""
        nodes = sorted(filter(variable, own_nodes(statement)), key=self.code.span)
        for name, (old, new) in product(sorted(stored_names(statement)), permutations(PARTS, 2)):
            uses, other = [n for n in nodes if variable(n) == name], self._renamed(name, old, new)
            is_free = other in editor.scope and other not in map(variable, nodes)
            if len(uses) > 1 and is_free:
                changes = (Change(*self.code.span(use), other) for use in reversed(uses))
                yield Edit(0.8, uses[-1], tuple(changes))

    def _like_its_siblings(self, statement: ast.Assign) -> Rewrites:
        """For V's line, the line of Q or K with V's names in it. If both agree, V's is odd."""
        texts = Counter[str]()
        for sibling in getattr(self.code.parents[statement], "body", []):
            if sibling is statement or not isinstance(sibling, ast.Assign):
                continue
            if is_an_update(statement) and not is_an_update(sibling):
                continue
            own, theirs = variable(statement.targets[0]), variable(sibling.targets[0])
            for old, new in permutations(PARTS, 2):
                if own != theirs and self._renamed(theirs, old, new) == own:
                    words = WORD.split(self.code.of(sibling.value))
                    texts["".join(self._renamed(word, old, new) for word in words)] += 1
        yield from ((0.3 if count > 1 else 1.6, text) for text, count in texts.items())

    def _missing_sibling(self, statement: ast.Assign) -> Iterator[Edit]:
        """After `q = turn(q)`, the same for k."""
        target, text = variable(statement.targets[0]), self.code.of(statement)
        if "\n" in text or not is_an_update(statement):
            return
        for old, new in permutations(PARTS, 2):
            if (other := self._renamed(target, old, new)) == target:
                continue
            renamed = {word: self._renamed(word, old, new) for word in WORD.findall(text)}
            made = self.trace.recorder.scopes[statement].keys() | {other}  # as `k_pos` may not be
            words = WORD.split(text)
            line = "".join(renamed[word] if renamed.get(word) in made else word for word in words)
            place: ast.stmt = statement
            sentence = Message("`{other}` needs this step too.", other=other)
            if other not in self.trace.recorder.scopes[statement]:  # it is made further down
                place = next(
                    (n for n in self.ranking.assignments if other in stored_names(n)), place
                )
                sentence = Message("`{other}` needs the step that `{own}` gets.")
                sentence = sentence.filled(other=other, own=target)
            if change := after(self.code, place, line):
                yield Edit(0.8, place, (change,), sentence=sentence)

    def _one_for_each(self, statement: ast.Assign) -> Iterator[Edit]:
        """A layer for each name in `q = k = v = Linear(...)`, which is surely a slip."""
        value = self.code.of(statement.value)
        is_shared = len(statement.targets) > 1 and isinstance(statement.value, ast.Call)
        if is_shared and "\n" not in value:
            lines = (f"{self.code.of(target)} = {value}" for target in statement.targets)
            change = Change(*self.code.span(statement), THEN.join(lines))
            sentence = Message("these names all stand for one object, but each needs its own.")
            yield Edit(-1, statement, (change,), sentence=sentence)

    def _renamed(self, word: str, old: Sequence[str], new: Sequence[str]) -> str:
        """The word with one part's letters for another's, if the file has such a name."""
        others = (other for other in map(word.replace, old, new) if other != word)
        return next((other for other in others if other in self._names), word)

    def _twins(self, statement: ast.stmt) -> Twins:
        """What differs only by its names: later statements, or items of one tuple or call."""
        function = self.code.function(statement)
        assignments = [n for n in self.ranking.assignments if self.code.function(n) is function]
        copies = (n for n in assignments if variable(n.value) and self.code.is_in_constructor(n))
        groups: list[Sequence[ast.AST]] = [list({*assignments} - {*copies})]  # alike by chance
        for node in own_nodes(statement):
            if isinstance(node, (ast.Tuple, ast.Call)):
                groups.append(node.elts if isinstance(node, ast.Tuple) else node.args)
        twins: Twins = {}
        for group in groups:
            alike: dict[tuple[str, ...], list[ast.AST]] = {}
            for node in sorted(set(group) - self.off_limits, key=self.code.span):
                between_names = tuple(WORD_OR_ITEM.split(self.code.of(node))[::2])
                alike.setdefault(between_names, []).append(node)
            for nodes in alike.values():
                later = {node: nodes[place:] for place, node in enumerate(nodes[:-1], 1)}
                twins.update({node: rest for node, rest in later.items() if not variable(node)})
        return twins

    def _repeated(self, edit: Edit, twins: Twins) -> Iterator[Edit]:
        """The same edit for Q, K and V, or for K and V."""
        if edit.sentence:  # it adds or moves a whole line
            return
        for first in filter(twins.get, self.code.outwards(edit.node)):
            words = WORD_OR_ITEM.findall(self.code.of(first))
            parts = WORD_OR_ITEM.split(edited(self.code, first, edit))
            changes = list(edit.changes)
            for twin in twins[first]:
                theirs = WORD_OR_ITEM.findall(self.code.of(twin))
                names: dict[str, str] = dict(zip(words, theirs))
                # Unless their names pair off, it is alike by chance, or has a slip of its own.
                if len({*zip(words, theirs)}) == len(names) == len({*theirs}):
                    text = "".join(names.get(part, part) for part in parts)
                    changes.append(Change(*self.code.span(twin), text))
            if len(changes) > len(edit.changes):
                yield edit._replace(changes=tuple(changes))
