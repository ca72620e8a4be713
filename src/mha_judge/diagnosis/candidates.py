"""All the edits worth trying on a traced program, likeliest first, and those that are barred."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations, permutations
from typing import Any

from ..attention.problem import NAMES
from ..messages import Message
from ..run.crashes import UNINITIALISED
from .code import CLOSE, NEW_LINE, OPEN, Change, Edit, grouped, own_nodes, stored_names, variable
from .edits import UNKNOWN, Editor, Options, row_terms
from .fingerprints import BARE_PRODUCTS, PRODUCTS
from .moves import moves
from .recording import Recording, kind_of
from .trace import Trace

WORD = re.compile(r"(self\.\w+|(?<![\w.])[^\W\d]\w*)")
NARROW = re.compile(rb"(?<=float)(?:32|16)\b")
SIZES = ("int", "slice", "range", "tuple", "zip", "map", "generator")
PARTS = [("query", "q", "Q"), ("key", "k", "K"), ("value", "v", "V")]
DEPTH_COST = 0.7
FAR, LATER = 3, 2  # the depth of any distant statement, and the extra for one after the fault
# Strings that stand for numbers or axes: "-inf", a type, and the patterns of einsum and einops.
NUMERIC_STRING = re.compile(r"[-+]?inf|float\d*|[\w,.() ]+->[\w,.() ]*")


class Candidates:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.code, self.samples = trace, trace.code, trace.recording.samples
        self.kinds = {n: kind_of(step.value) for n, step in self.samples.items() if step.index >= 0}
        self.off_limits = off_limits(trace.recording)
        self.assignments = [n for n in self.code.nodes if type(n) in (ast.Assign, ast.AugAssign)]
        self.outlines = Counter(_outline(self.code.of(one)) for one in self.assignments)
        self.names = {variable(node) or getattr(node, "arg", "") for node in self.code.nodes}
        loops = (n for n in self.code.nodes if isinstance(n, (ast.For, ast.comprehension)))
        self.loop_names = {variable(loop.target) for loop in loops}
        self.reads = Counter[str]()  # of each name, other than to give that name a new value
        for statement in (node for node in self.code.nodes if isinstance(node, ast.stmt)):
            named = [node for node in own_nodes(statement) if variable(node)]
            own = {variable(target) for target in getattr(statement, "targets", [])}
            self.reads.update(
                variable(n) for n in named if not (_is_target(n) or variable(n) in own)
            )

    def ranked(self) -> list[Edit]:
        edits, signed = (
            [*self._wider_types(), *self._skipped_branches(), *self._returns()],
            set[ast.AST](),
        )
        for statement, depth in sorted(Suspects(self.trace).depths().items(), key=lambda s: s[1]):
            if not self._computes(statement):
                continue
            editor = Editor(self.code, self.trace.recording.scopes[statement], self.kinds)
            function, twins = self.code.function(statement), self._twins(statement)
            if isinstance(function, ast.FunctionDef) and function not in signed:
                signed.add(function)
                edits += [
                    e._replace(cost=e.cost + depth / 2) for e in self._signature(function, editor)
                ]
            for edit in [] if hasattr(statement, "body") else moves(self.code, statement):
                edits.append(edit._replace(cost=edit.cost + DEPTH_COST * depth))
            for edit in self._edits(statement, editor):
                edit = self._with_idleness(edit, editor)
                cost = edit.cost + DEPTH_COST * depth
                oddness = self._oddness(statement, edit)
                edits.append(edit._replace(cost=cost + oddness, adds=edit.adds and oddness >= 0))
                for repeated in self._repeated(edit, twins):
                    edits.append(repeated._replace(cost=cost + 0.3))
        edits = [edit for edit in edits if edit.node not in self.off_limits]
        unique = {edit.changes: edit for edit in sorted(edits, key=lambda edit: -edit.cost)}
        return sorted(unique.values(), key=lambda edit: edit.cost)

    def _computes(self, statement: ast.stmt) -> bool:
        kinds = filter(None, map(self.kinds.get, own_nodes(statement)))
        crashed = self.trace.crash_line in range(statement.lineno, (statement.end_lineno or 0) + 1)
        return crashed or any(kind.is_numbers or kind.type in SIZES for kind in kinds)

    def initialisation(self) -> Edit | None:
        """`super().__init__()`, where a module has crashed for want of it."""
        failure, crash = self.trace.failure, self.trace.run.crash
        function = failure and UNINITIALISED in str(crash) and self.code.function(failure.node)
        if not isinstance(function, ast.FunctionDef):
            return None
        said = Message("the module is never set up, so PyTorch cannot keep track of its layers.")
        [first, *_] = function.body[bool(ast.get_docstring(function)) :]
        start, end = self.code.span(first)
        if self.code.of(first).startswith("super"):  # a misspelt one
            return Edit(0, first, (Change(start, end, "super().__init__()"),), said=said)
        return Edit(
            0, function, (Change(start, start, f"super().__init__(){NEW_LINE}"),), said=said
        )

    # ---- the edits

    def _edits(self, statement: ast.stmt, editor: Editor) -> Iterator[Edit]:
        is_simple = not hasattr(statement, "body")
        for node in own_nodes(statement):
            if isinstance(node, ast.expr) or (node is statement and is_simple):
                yield from self._made(node, editor.changes(node), self._place_cost(node, statement))
            if node in self.kinds and isinstance(node, ast.expr) and not _is_target(node):
                extra = self._place_cost(node, statement) + self._addition_cost(node, statement)
                additions = [*editor.additions(node), *self._scalings(node, editor)]
                yield from (edit._replace(adds=True) for edit in self._made(node, additions, extra))
                yield from self._hoisted(node, statement, editor)
        if is_simple:
            is_alone = len(getattr(self.code.parents[statement], "body", ())) == 1
            yield from self._made(statement, [(1.7, "pass" if is_alone else " ")], 0)
            yield from self._lines_before(statement)
            yield from self._swapped_names(statement)
        if isinstance(statement, ast.Assign):
            yield from self._made(statement.value, self._like_its_siblings(statement), 0)

    def _made(
        self, node: ast.AST, options: Iterable[tuple[float, str]], extra: float
    ) -> Iterator[Edit]:
        """Without those that nobody would write, like `S = S`, `h // h` or `transpose(1, 1)`."""
        span, old, outer = self.code.span(node), self.code.of(node), self.code.parents[node]
        silly = {"", old}
        cancels = isinstance(getattr(outer, "op", None), (ast.FloorDiv, ast.Sub))
        is_swap = getattr(getattr(outer, "func", None), "attr", "") in ("transpose", "swapaxes")
        is_swap = is_swap and len(vars(outer)["args"]) == 2
        if cancels or is_swap or isinstance(outer, ast.Assign):
            sides = (side for side in ast.iter_child_nodes(outer) if isinstance(side, ast.expr))
            silly.update(map(self.code.of, sides))
        if cancels:
            silly.update([f"self.{text}" for text in silly])
        for cost, text in options:
            if text.strip(OPEN + CLOSE) not in silly and text.count("\n") <= old.count("\n"):
                yield Edit(cost + extra, node, (Change(*span, text),))

    def _signature(self, function: ast.FunctionDef, editor: Editor) -> Iterator[Edit]:
        for default in function.args.defaults:
            yield from self._made(default, editor.changes(default), 0.3)
        own = [p for p in function.args.args if p.arg in editor.scope]  # which leaves out text
        texts = {p.arg: self.code.of(p) for p in own}
        orders = [(2, dict(zip(pair, (pair[1].arg, pair[0].arg)))) for pair in combinations(own, 2)]
        if texts.keys() - {"self"} == set(NAMES):
            orders = [
                (-3, {p: name for p, name in zip(own[-len(NAMES) :], NAMES) if p.arg != name})
            ]
        for cost, order in orders[:21]:
            changes = tuple(Change(*self.code.span(p), texts[name]) for p, name in order.items())
            yield from [Edit(cost, next(iter(order)), changes)] if order else []

    def _scalings(self, node: ast.AST, editor: Editor) -> Options:
        """A missing scale belongs where Q Kᵀ is made."""
        step, kind = self.samples[node], self.kinds[node]
        is_made = kind.type == "float" or (kind.type != "list" and step in self.trace.made)
        reading = is_made and self.trace.reading(step)
        if reading and reading.quantities[0] in (PRODUCTS, BARE_PRODUCTS):
            own = grouped(self.code.of(node))
            for i, width in enumerate(editor.widths()):
                yield 1.2 + i / 100, grouped(f"{own} / {editor.root(width)}")

    def _hoisted(self, node: ast.AST, statement: ast.stmt, editor: Editor) -> Iterator[Edit]:
        """`exp(long)` becomes two lines, so that the maximum can be subtracted by name."""
        called = getattr(self.code.parents[node], "func", None)
        if called and self.code.of(called).endswith("exp") and not variable(node):
            name = next((name for name in ("S", "scores") if name not in editor.scope), "logits")
            start = self.code.span(statement)[0]
            first = Change(start, start, f"{name} = {self.code.of(node)}{NEW_LINE}")
            for term in row_terms(name, self.kinds[node])[:1] if "\n" not in first.text else []:
                yield Edit(
                    2.4, node, (Change(*self.code.span(node), f"{name} {term}"), first), True
                )

    def _lines_before(self, statement: ast.stmt) -> Iterator[Edit]:
        """`S = S - S.max(...)`, before a statement that reads S more than once."""
        read = [node for node in own_nodes(statement) if variable(node) and node in self.kinds]
        start, counts = self.code.span(statement)[0], Counter(map(variable, read))
        for name, node in {variable(node): node for node in read[::-1]}.items():
            for term in row_terms(name, self.kinds[node])[:1] if counts[name] > 1 else []:
                line = Change(start, start, f"{name} = {name} {term}{NEW_LINE}")
                yield Edit(2.1, node, (line,), adds=True)

    def _swapped_names(self, statement: ast.stmt) -> Iterator[Edit]:
        """`Q @ K.T` for `K @ Q.T`."""
        read = [n for n in own_nodes(statement) if variable(n) and not _is_target(n)]
        arrays = [node for node in read if self.kinds.get(node, UNKNOWN).shape]
        for one, other in combinations(sorted(arrays, key=self.code.span)[:5], 2):
            if self.kinds[one] == self.kinds[other] and variable(one) != variable(other):
                first = Change(*self.code.span(one), variable(other))
                yield Edit(1.3, one, (first, Change(*self.code.span(other), variable(one))))

    def _like_its_siblings(self, statement: ast.Assign) -> Options:
        """For V's line, the line of Q or K with V's names in it."""
        names, target = self.names, variable(statement.targets[0])
        for sibling in getattr(self.code.parents[statement], "body", []):
            for old, new in permutations(PARTS, 2) if isinstance(sibling, ast.Assign) else []:

                def renamed(word: str, old: Any = old, new: Any = new) -> str:
                    return next(
                        (w for w in map(word.replace, old, new) if w in names - {word}), word
                    )

                if sibling is not statement and renamed(variable(sibling.targets[0])) == target:
                    yield 1.6, "".join(map(renamed, WORD.split(self.code.of(sibling.value))))

    def _returns(self) -> Iterator[Edit]:
        """`return` for what a function computed last, where its caller was given None."""
        step = self.trace.forgotten_return
        function = step and self.code.function(step.node)
        if step and isinstance(function, ast.FunctionDef):
            last = function.body[-1]
            start = end = self.code.span(last)[1]
            line = NEW_LINE
            if hasattr(last, "body"):  # lines keep their numbers, so it needs a blank one
                blank = re.match(rb"[^\n]*\n([ \t]*)(?:\n|\Z)", self.code.data[end:])
                start, end = (end + at for at in blank.span(1)) if blank else (0, 0)
                line = self.code.margin(last)
            for name in sorted({n for one in function.body for n in stored_names(one) if start}):
                yield Edit(0, step.node, (Change(start, end, f"{line}return {name}"),))

    def _wider_types(self) -> Iterator[Edit]:
        """float64 for every narrower float at once, and float for the first arrays of ints."""
        nodes = [n for n in self.code.nodes if isinstance(n, (ast.Attribute, ast.Constant))]
        found = {
            Change(match.start(), match.end(), "64"): node
            for node in sorted(nodes, key=self.code.span)
            for match in NARROW.finditer(self.code.data, *self.code.span(node))
            if " " not in self.code.of(node)
        }
        yield from [Edit(1, next(iter(found.values())), tuple(found))] if found else []
        for node, step in self.samples.items() if self.trace.table.problem.X.dtype != float else []:
            if isinstance(node, ast.Call) and "int" in str(getattr(step.value, "dtype", "")):
                yield from self._made(node, [(-1, f"{self.code.of(node)[:-1]}, dtype=float)")], 0)

    def _skipped_branches(self) -> Iterator[Edit]:
        """`if` for an `elif` that was never reached, as between two masks."""
        ran = set(map(self.code.statement, self.samples))
        for node in self.code.nodes:
            is_skipped = node not in ran and self.code.parents.get(node) in ran
            if isinstance(node, ast.If) and is_skipped and self.code.of(node).startswith("elif"):
                start = self.code.span(node)[0]
                yield Edit(0.5, node, (Change(start, start + len("elif"), "if"),))

    def _twins(self, statement: ast.stmt) -> dict[ast.AST, list[ast.AST]]:
        """What differs only by its names: later statements, or items of one tuple or call."""
        function = self.code.function(statement)
        groups: list[Any] = [
            [one for one in self.assignments if self.code.function(one) is function]
        ]
        for node in own_nodes(statement):
            if isinstance(node, (ast.Tuple, ast.Call)):
                groups.append(node.elts if isinstance(node, ast.Tuple) else node.args)
        twins = {}
        for group in groups:
            alike: dict[tuple[str, ...], list[ast.AST]] = {}
            for node in sorted(set(group) - self.off_limits, key=self.code.span):
                alike.setdefault(tuple(WORD.split(self.code.of(node))[::2]), []).append(node)
            twins.update(
                {first: rest for first, *rest in alike.values() if rest and not variable(first)}
            )
        return twins

    def _repeated(self, edit: Edit, twins: dict[ast.AST, list[ast.AST]]) -> Iterator[Edit]:
        """The same edit for Q, K and V."""
        for first in filter(twins.get, self.code.outwards(edit.node)) if twins else []:
            words, parts = WORD.findall(self.code.of(first)), WORD.split(self._edited(first, edit))
            changes = list(edit.changes)
            for twin in twins[first]:
                names: dict[str, str] = dict(zip(words, WORD.findall(self.code.of(twin))))
                changes.append(
                    Change(*self.code.span(twin), "".join(names.get(p, p) for p in parts))
                )
            yield edit._replace(changes=tuple(changes))

    def _edited(self, node: ast.AST, edit: Edit) -> str:
        (first, last), (start, end, text) = self.code.span(node), edit.changes[0]
        return self.code.data[first:start].decode() + text + self.code.data[end:last].decode()

    # ---- what makes one edit likelier than another

    def _place_cost(self, node: ast.AST, statement: ast.stmt) -> float:
        failure = self.trace.failure
        if failure and failure.index < 0 and failure.node in (node, self.code.parents[node]):
            return -0.5
        return 1.0 if isinstance(statement, ast.If) else 0.0  # to switch code off is seldom meant

    def _addition_cost(self, node: ast.AST, statement: ast.stmt) -> float:
        if node is getattr(statement, "value", None):
            is_idle = variable(node) and isinstance(statement, ast.Assign)  # as in `scale = d_k`
            return -0.8 if is_idle else -0.1
        # A number that is used once is better mended where it is made.
        is_used_once = self.reads[variable(node)] == 1 and variable(node) not in self.loop_names
        return 1.5 if is_used_once and not self.kinds[node].shape else 0.0

    def _with_idleness(self, edit: Edit, editor: Editor) -> Edit:
        """People use what they define, so an edit should leave fewer names idle, not more."""
        old = WORD.findall(" ".join(self.code.data[a:b].decode() for a, b, _ in edit.changes))
        new = WORD.findall(" ".join(change.text for change in edit.changes))
        woken = [n for n in new if n in editor.scope and not self.reads[n] and n not in old]
        dropped = (n for n in old if n not in new and editor.scope.get(n, UNKNOWN).type != "module")
        idled = next(
            (n for n in dropped if n in editor.scope and self.reads[n] == old.count(n)), ""
        )
        extra = (0.7 if idled else 0.0) - (1.0 if woken else 0.0)
        if any(editor.scope[n].is_numbers or editor.scope[n].type == "Linear" for n in woken):
            extra -= 0.0 if edit.adds else 1.0
        return edit._replace(cost=edit.cost + extra, leaves_unused=idled)

    def _oddness(self, statement: ast.stmt, edit: Edit) -> float:
        """The lines for Q, K and V are written alike, so the odd one out is the likely slip."""
        if not isinstance(statement, (ast.Assign, ast.AugAssign)):
            return 0.0
        old, new = _outline(self.code.of(statement)), _outline(self._edited(statement, edit))
        if old == new:
            return 0.0
        return (1.5 if self.outlines[old] > 1 else 0.0) - 1.3 * min(self.outlines[new], 2)


def _is_target(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


@lru_cache(256)
def _outline(text: str) -> str:
    return re.sub(f"[() {OPEN}{CLOSE}]", "", WORD.sub("x", text))


class Suspects:
    """How far each statement lies from the fault, along names and calls."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.code = trace, trace.code
        self.ran = list(dict.fromkeys(map(self.code.statement, trace.recording.samples)))
        self._linked: dict[ast.stmt, list[ast.stmt]] = defaultdict(list)  # by a call, either way
        steps = (*trace.steps, *trace.recording.unended)
        for pair in dict.fromkeys((step.node, step.outer.node) for step in steps if step.outer):
            inner, outer = map(self.code.statement, pair)
            self._linked[inner].append(outer)
            self._linked[outer].append(inner)
        self._reads = {
            statement: set(map(variable, own_nodes(statement))) for statement in self.ran
        }
        self._stores = {statement: stored_names(statement) for statement in self.ran}

    def depths(self) -> dict[ast.stmt, float]:
        trace = self.trace
        noticed = [step for step in (trace.fault, trace.unknown or trace.failure) if step]
        starts = [self.code.statement(step.node) for step in noticed or trace.steps[-1:]]
        starts += [s for s in self.ran if s.lineno == trace.crash_line]
        starts += [self.code.statement(trace.discarded.node)] if trace.discarded else []
        starts += [s for s in self.ran if isinstance(s, ast.For) and s.body[0] not in self.ran]
        if trace.is_masked and trace.usual:  # a wrong mask holds no numbers that would show it
            starts += [self.code.statement(one.node) for one in trace.last_steps if one.is_bool]
        depths, queue = dict.fromkeys(starts, 0), list(starts)
        for statement in queue:
            for other in self._sources(statement):
                if other not in depths:
                    depths[other] = depths[statement] + 1
                    queue.append(other)
        here, found = self.ran.index(starts[0]) if starts else 0, {}
        for place, statement in enumerate(self.ran):
            is_later = place > here and bool(noticed) and statement not in starts
            depth = min(depths.get(statement, FAR), FAR) + (LATER if is_later else 0)
            sample = trace.recording.samples.get(statement)
            is_size = sample and isinstance(sample.value, (int, float, slice))
            if statement in depths and sample and is_size and not trace.has_data(sample):
                depth = min(depth, 1)  # a wrong size shows only where it is used
            found[statement] = depth + abs(place - here) / len(self.ran) / 2
        return found

    def _sources(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        function, outer = self.code.function(statement), self.code.parents[statement]
        for other in self.ran:
            for name in self._stores[other] & self._reads.get(statement, set()):
                if "." in name or self.code.function(other) in (function, None):
                    yield other
        yield from [outer] if isinstance(outer, (ast.For, ast.While, ast.If)) else []
        yield from self._linked[statement]


def off_limits(recording: Recording) -> set[ast.AST]:
    """What no edit may touch: text, what makes or holds it, and what an effect is given."""
    code, found = recording.code, set[ast.AST]()
    kinds = {node: kind_of(step.value) for node, step in recording.samples.items()}
    text_variables = {
        (code.function(statement), name)
        for statement, scope in recording.scopes.items()
        for name, kind in scope.items()
        if kind.type == "text"
    }

    def is_text(node: ast.AST) -> bool:
        if variable(node) and (code.function(node), variable(node)) in text_variables:
            return True
        if isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)):
            is_key = isinstance(code.parents[node], ast.Subscript)
            return not (is_key or NUMERIC_STRING.fullmatch(str(node.value)))
        return isinstance(node, ast.JoinedStr) or (node in kinds and kinds[node].type == "text")

    def is_numbers(node: ast.AST | None) -> bool:
        return node in kinds and kinds[node].is_numbers

    for node in code.nodes:
        if is_text(node):
            found.update(ast.walk(node))
            for outer in code.outwards(node):
                found.add(outer)
                if isinstance(outer, ast.stmt):
                    break
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            receiver = getattr(call.func, "value", None)
            # `heads.append(H)` and `np.exp(S, out=S)` are arithmetic, though nothing is assigned.
            if not (is_numbers(call) or is_numbers(receiver)):
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                found.update([node, call, *own_nodes(call.func)])
                found.update(one for one in given if isinstance(one, (ast.Name, ast.Constant)))
    return found
