"""The small changes that a person might make to one node, each with a cost: 1 is the likeliest."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher, get_close_matches
from functools import cache
from itertools import combinations, permutations, product

from ..source.entry import METHOD
from .code import Code, grouped, own_nodes, variable
from .recording import Kind

Options = Iterator[tuple[float, str]]
SIGNS = ("+", "-", "*", "/", "//", "@", "%")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
FAMILIES = [  # functions that people take for one another
    ["max", "min", "sum", "mean", "argmax"],
    ["maximum", "minimum"],
    ["exp", "exp2", "log", "sqrt", "isqrt"],
    ["triu", "tril"],
    ["softmax", "log_softmax", "sigmoid"],
    ["hstack", "vstack", "concatenate", "stack", "cat"],
    ["append", "extend"],
    ["hsplit", "vsplit", "split", "chunk"],
    ["matmul", "dot", "inner", "multiply", "mul", "bmm"],
    ["squeeze", "unsqueeze"],
    ["zeros", "ones", "empty"],
    ["zeros_like", "ones_like", "empty_like"],
    ["shape", "size"],
    ["float", "int"],
    ["transpose", "swapaxes", "permute", "moveaxis", "reshape", "view"],
]
REDUCTIONS = ("max", "amax", "sum", "mean", "softmax", "logsumexp")
JOINS = ("concatenate", "stack", "cat", "split", "array_split", "chunk")
UNKNOWN = Kind("")


class Editor:
    """The options for the nodes of one statement, given what was in scope when it ran."""

    def __init__(self, code: Code, scope: Mapping[str, Kind], kinds: Mapping[ast.AST, Kind]):
        self.code, self.kinds = code, kinds
        self.texts = {name for name, kind in scope.items() if kind.type == "text"}
        self.scope = {name: kind for name, kind in scope.items() if name not in self.texts}
        self.ints = self._named("int")
        self.numbers = [name for name, kind in scope.items() if kind.is_numbers]
        self.helpers = [n.name for n in code.nodes if isinstance(n, ast.FunctionDef)]
        self.helpers = [h if h in scope else f"self.{h}" for h in self.helpers if "__" not in h]
        self.helpers += [name for name in self._named("Linear") if name not in self.helpers]
        self.helpers = [h for h in self.helpers if h.split(".")[-1] not in ("forward", METHOD)][:8]

    def _named(self, *types: str) -> list[str]:
        return [name for name, kind in self.scope.items() if kind.type in types]

    def _own(self, node: ast.AST) -> str:
        return grouped(self.code.of(node))

    def _with(self, node: ast.AST, *changes: tuple[ast.AST, str]) -> str:
        """The node's text, with those of some parts replaced."""
        start, end = self.code.span(node)
        data = self.code.data[start:end]
        for inner, text in sorted(changes, key=lambda c: self.code.span(c[0]), reverse=True):
            first, last = self.code.span(inner)
            data = data[: first - start] + text.encode() + data[last - start :]
        return data.decode()

    def _swapped(self, node: ast.AST, one: ast.AST, other: ast.AST) -> str:
        return self._with(node, (one, self.code.of(other)), (other, self.code.of(one)))

    def _signs(self, node: ast.AST, left: ast.AST, right: ast.AST, signs: list[str]) -> Options:
        (start, end), data = self.code.span(node), self.code.data
        gap = slice(self.code.span(left)[1], self.code.span(right)[0])
        for sign in signs:
            between = re.sub(r"[-+*/@%=!<>]+", sign, data[gap].decode(), count=1)
            yield 1.1, data[start : gap.start].decode() + between + data[gap.stop : end].decode()

    def widths(self) -> list[str]:
        """The ways to say d_k, even where no variable holds it."""
        wide = {name: kind for name, kind in self.scope.items() if kind.shape}
        ends = [f"len({n})" if k.type == "list" else f"{n}.shape[-1]" for n, k in wide.items()]
        return [*self.ints, *(f"{a} // {b}" for a, b in permutations(self.ints, 2)), *ends]

    def root(self, text: str) -> str:
        library = next((name for name in ("math", "np", "numpy") if name in self.scope), "")
        if library or "sqrt" in self.scope:
            return f"{library}.sqrt({text})".lstrip(".")
        return grouped(f"{grouped(text)} ** 0.5")

    # ---- changes to what is there

    def changes(self, node: ast.AST) -> Options:
        if variable(node):
            yield from self._variable(node)
        else:
            yield from getattr(self, f"_{type(node).__name__.lower()}", lambda _: ())(node)

    def _variable(self, node: ast.AST) -> Options:
        name = variable(node)
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        kind = self.kinds.get(node) or self.scope.get(name)
        yield from self._relatives(name)
        if kind and kind.type == "module":
            return
        others = dict(self.scope)
        if is_stored:  # it may be meant to bind a name that is still missing
            function = self.code.function(node)
            named = map(variable, ast.walk(function or self.code.trees[0]))
            others = {other: UNKNOWN for other in named if other not in self.texts}
        for other, its in others.items():
            unlike = _unlike(name, other)
            if is_stored or not kind:
                yield (2.5 if is_stored else 1) + 2 * unlike, other
            elif its == kind:
                yield 1 + unlike / 4, other
            elif (its.is_numbers or its.type == "int") and (kind.is_numbers or kind.type == "int"):
                is_size = [k.type in ("int", "float") for k in (its, kind)]
                yield (1.5 if is_size[0] == is_size[1] else 3.5) + unlike / 4, other
            elif {its.type, kind.type} <= {"int", "slice", "range", "tuple"}:
                yield 1.8, other
        if kind and kind.type == "int" and not is_stored:
            yield from ((2.5, number) for number in ("0", "1", "-1"))
            for other in self._named("array", "tensor"):
                yield 3.5, f"{other}.shape[-1]"

    def _relatives(self, name: str) -> Options:
        others = (other for family in FAMILIES if name in family for other in family)
        yield from ((0.7, one) for one in others if "empty" not in one)  # it may pass by luck

    def _attribute(self, node: ast.Attribute) -> Options:
        base = self.code.of(node)[: -len(node.attr)]
        known = [name for family in FAMILIES for name in family] + ["tolist", "array", "einsum"]
        misspelt = [(1.2, name) for name in get_close_matches(node.attr, known, 2, 0.75)]
        yield from ((cost, base + name) for cost, name in [*self._relatives(node.attr), *misspelt])
        if node.attr == "T":
            yield 1.2, self._own(node.value)
            yield from ((cost - 1, text) for cost, text in self._turned(node.value))

    def _constant(self, node: ast.Constant) -> Options:
        value = node.value
        if isinstance(value, bool):
            yield 1, str(not value)
            yield from ((1.5, grouped(f"{name} is None")) for name in self._named("NoneType"))
        elif isinstance(value, str) and re.fullmatch(r"[a-zA-Z,. ]+->[a-zA-Z. ]*", value):
            yield from ((1, self.code.of(node).replace(value, new)) for new in _einsums(value))
        elif isinstance(value, str) and value.lstrip("-") == "inf":
            yield 1, self.code.of(node).replace(value, "inf" if "-" in value else "-inf")
        elif isinstance(value, (int, float)):
            signed = self.code.parents[node]
            if not isinstance(signed, ast.UnaryOp):
                yield from self._numbers(value)

    def _numbers(self, value: float) -> Options:
        near = [value - 1, value + 1, -value] if value == int(value) else [-value]
        others = [0.5, -0.5, 0.0, 1.0] if isinstance(value, float) else [-1, 0, 1, 2, -2, 3, 0.5]
        yield from ((1, grouped(repr(number))) for number in near)
        yield from ((1.3, grouped(repr(number))) for number in others)
        yield from ((2, name) for name in self.ints)
        yield from ((3, self.root(name)) for name in self.ints)
        yield 1.3 if value <= 0 else 2.5, 'float("-inf")'

    def _unaryop(self, node: ast.UnaryOp) -> Options:
        yield 1, self._own(node.operand)
        if isinstance(node.operand, ast.Constant) and type(node.operand.value) in (int, float):
            yield from self._numbers(-vars(node.operand)["value"])

    def _binop(self, node: ast.BinOp) -> Options:
        left, right = node.left, node.right
        kinds = [self.kinds.get(side, UNKNOWN) for side in (left, right)]
        is_data = any(kind.shape for kind in kinds) or all(kind.is_numbers for kind in kinds)
        signs = [sign for sign in SIGNS if not (is_data and sign in ("//", "%"))]
        is_power = isinstance(right, (ast.Constant, ast.UnaryOp))  # others can fill the memory
        yield from self._signs(node, left, right, [*signs, "**"] if is_power else signs)
        yield 1.2, self._with(node, (left, self._own(right)), (right, self._own(left)))
        yield from ((1.8, self._own(side)) for side in (left, right))
        one, other, sign = self.code.of(left), self.code.of(right), _sign(node)
        types = [kind.type for kind in kinds]
        if sign == "*" and isinstance(left, ast.List) and len(left.elts) == 1:
            yield 1.5, f"[{self.code.of(left.elts[0])} for _ in range({other})]"  # no shared rows
        if sign == "@" and one.endswith(".T"):
            yield 1.2, f"{one.removesuffix('.T')} @ {self._own(right)}.T"
        if sign == "+" and types == ["list", "list"]:
            yield 1.5, f"[x + y for x, y in zip({one}, {other})]"
        if sign == "*" and types[0] == "array":
            yield 2.5, f"np.where({other}, {one}, -np.inf)"
            yield 2.5, f"np.where({one}, {other}, 0.0)"  # 0 times infinity is NaN
        if sign == "*" and types[0] == "tensor":
            yield 2.5, f'{self._own(left)}.masked_fill({self._own(right)} == 0, float("-inf"))'
        for inner in (left, right):  # brackets that were forgotten, or put in the wrong place
            if isinstance(inner, ast.BinOp):
                if inner is right:
                    terms, order = (left, inner.left, inner.right), (node, inner)
                else:
                    terms, order = (inner.left, inner.right, right), (inner, node)
                (a, b, c), (first, second) = map(self._own, terms), map(_sign, order)
                yield 2, grouped(f"({a} {first} {b}) {second} {c}")
                yield 2, grouped(f"{a} {first} ({b} {second} {c})")
                yield 2.5, grouped(f"{grouped(f'{a} {second} {c}')} {first} {b}")

    def _compare(self, node: ast.Compare) -> Options:
        yield from self._signs(node, node.left, node.comparators[0], list(COMPARISONS))

    def _augassign(self, node: ast.AugAssign) -> Options:
        signs = [f"{sign}=" for sign in ("", *SIGNS[:5])]
        yield from self._signs(node, node.target, node.value, signs)

    def _assign(self, node: ast.Assign) -> Options:
        target = node.targets[0]
        if not isinstance(target, ast.Name) or target.id in self.scope:
            yield from self._signs(node, target, node.value, [f"{sign}=" for sign in SIGNS[:4]])

    def _expr(self, node: ast.Expr) -> Options:
        yield 2.5, f"return {self.code.of(node)}"
        kind = self.kinds.get(node.value, UNKNOWN)
        for name in [name for name in map(variable, own_nodes(node)) if name in self.numbers][:2]:
            if kind.is_numbers:  # a result that was thrown away
                yield 0, f"{name} = {self.code.of(node)}"

    def _tuple(self, node: ast.Tuple) -> Options:
        yield from ((1.2, self._swapped(node, *pair)) for pair in combinations(node.elts[:5], 2))
        if len(node.elts) == 2:
            yield 3, self.code.of(node.elts[0])

    _list = _tuple

    def _subscript(self, node: ast.Subscript) -> Options:
        if isinstance(node.value, ast.Subscript):
            yield 1.1, self._swapped(node, node.slice, node.value.slice)
        if not isinstance(node.slice, ast.Tuple) and isinstance(node.ctx, ast.Load):
            yield 2, self._with(node, (node.slice, f":, {self.code.of(node.slice)}"))
        if self.kinds.get(node.value, UNKNOWN).is_numbers:
            yield 2.5, self.code.of(node.value)

    def _slice(self, node: ast.Slice) -> Options:
        if node.lower and node.upper:
            yield 1.5, self._swapped(node, node.lower, node.upper)
        for i, width in permutations(self.ints, 2):
            yield 3.5, f"{i} * {width}:({i} + 1) * {width}"

    def _call(self, node: ast.Call) -> Options:
        name = getattr(node.func, "attr", variable(node.func))
        base = getattr(node.func, "value", None)
        is_method = base and self.scope.get(variable(base), UNKNOWN).type != "module"
        for pair in combinations(node.args[:6], 2):
            types = {kind.is_numbers for one in pair if (kind := self.kinds.get(one))}
            is_odd = len(types) > 1 or name == "where" and node.args[0] in pair
            yield 3 if is_odd else 1.2, self._swapped(node, *pair)
        for kept in [base] if base and is_method else node.args[:3]:
            yield 1.8, self._own(kept)
        operands = [base, *node.args] if is_method else node.args
        listed = [self.code.of(given) for given in (*node.args, *node.keywords)]

        def called(*arguments: str) -> str:
            return f"{self.code.of(node.func)}({', '.join(arguments)})"

        for i in range(len(listed)):
            yield 2.5, called(*listed[:i], *listed[i + 1 :])
        axis, keep = ("dim", "keepdim") if self._named("tensor") else ("axis", "keepdims")
        if name in REDUCTIONS:
            yield 1, called(*listed, f"{keep}=True")
            yield 1.2, called(*listed, f"{axis}=-1")
            data = listed[: 0 if is_method else 1]
            yield 1.4, called(*data, f"{axis}=-1", f"{keep}=True")
        if name == "dropout" and "self.training" in self.scope:
            others = [given for given in listed if not given.startswith("training")][:2]
            yield 0.5, called(*others, "training=self.training")
        if variable(node.func) in ("max", "sum") and len(node.args) == 1 and self._named("array"):
            yield 1, f"{self._own(node.args[0])}.{name}(axis=-1, keepdims=True)"
        if name in JOINS or name in self.helpers:
            yield from ((1.3, called(*listed, f"{axis}={n}")) for n in (-1, 1))
        if name in self.helpers or variable(node.func) in self.helpers:
            yield from ((2.5, called(*listed, other)) for other in (*self.ints, *self.numbers))
        if name == "arange" and len(node.args) == 1:  # positions go on after a cache's
            yield from ((1.5, called(n, f"{n} + {listed[0]}", *listed[1:])) for n in self.ints)
        if base and name in ("repeat", "tile"):
            yield from self._repeated_in_place(node, base, bool(is_method))
        if name in ("tri", "triu", "tril"):  # another diagonal, as after a cache's keys
            diagonal = "diagonal" if self._named("tensor") else "k"
            yield from ((1, called(*listed, f"{diagonal}={n}")) for n in (1, -1, *self.ints))
            for last in [*node.args, *(one.value for one in node.keywords)][-1:]:
                shifted = (f"{n} + {self.code.of(last)}" for n in self.ints)
                yield from ((1, self._with(node, (last, text))) for text in shifted)
        term = getattr(node.args[0], "elt", None) if name == "sum" and node.args else None
        if isinstance(term, ast.BinOp) and _sign(term) == "+":  # a bias, added to every term
            without = self._with(node, (term, self.code.of(term.left)))
            yield 1.5, grouped(f"{without} + {self.code.of(term.right)}")
        if name == "squeeze":
            yield 1.3, called(*listed, "0")
        if name == "dot" and len(operands) == 2:
            yield 1.1, grouped(" @ ".join(self._own(one) for one in operands if one))
        if base and name in ("transpose", "permute", "swapaxes", "t"):
            yield from ((cost - 1, text) for cost, text in self._turned(base))
        if name in ("reshape", "view") and node.args:
            sizes = getattr(node.args[-1], "elts", node.args[0 if is_method else 1 :])
            for i in range(len(sizes) - 1):
                turn = _turn(self._named("tensor") != [], len(sizes), i, i + 1)
                yield 1.5, self._swapped(node, sizes[i], sizes[i + 1]) + turn

    def _repeated_in_place(self, node: ast.Call, base: ast.AST, is_method: bool) -> Options:
        """Heads 0, 0, 1, 1 in place of 0, 1, 0, 1."""
        counts = getattr(node.args[-1], "elts", node.args) if node.args else []
        for axis, count in enumerate(map(self.code.of, counts)):
            if count != "1" and is_method:
                yield 1, f"{self._own(base)}.repeat_interleave({count}, dim={axis})"
            elif count != "1":
                given = self.code.of(node.args[0])
                yield 1, f"{self.code.of(base)}.repeat({given}, {count}, axis={axis})"

    # ---- additions around a value

    def additions(self, node: ast.AST) -> Options:
        kind, own = self.kinds.get(node, UNKNOWN), self._own(node)
        if kind.type in ("int", "float"):
            yield 1.8, self.root(self.code.of(node))
            yield 2.5, grouped(f"-{own}")
        if kind.type == "float" and "self.training" in self.scope:
            yield 2, grouped(f"{own} if self.training else 0.0")
        if kind.type == "int":
            yield from ((2, grouped(f"{own} {sign} 1")) for sign in "+-")
            for sign, other in product(("//", "*", "+", "-"), self.ints):
                yield 2.3, grouped(f"{own} {sign} {other}")
            for one, other in combinations(self.ints, 2):
                yield 4, grouped(f"{own} + {one} * {other}")
            yield from ((3.5, grouped(f"{own} {sign} 3")) for sign in ("*", "//"))
        if kind.is_numbers:
            yield from self._turned(node)
            yield from ((2.2, f"{helper}({self.code.of(node)})") for helper in self.helpers)
            for cost, term in self._terms(node, kind):
                yield cost, grouped(f"{own} {term}")
        if kind.type in ("array", "tensor"):
            yield from ((2.8, own + ending) for ending in ("[:, None]", "[..., None]", "[0]"))
            yield 2.5, f"~{own}"
            if isinstance(self.code.parents[node], ast.If):
                yield 0, f"{own} is not None"
        if kind.type == "tensor":
            yield from ((2.2, own + ending) for ending in (".contiguous()", ".unsqueeze(1)"))
            yield 3, f"{own}.softmax(dim=-1)"
        library = {"float": "math", "array": "np", "tensor": "torch"}.get(kind.type)
        is_argument = isinstance(self.code.parents[node], ast.Call)
        if library in self.scope and (is_argument or not isinstance(node, ast.Name)):
            yield 2.4, f"{library}.exp({self.code.of(node)})"
        if kind.type == "list":
            yield 3.5, f"{own}[0]"
            yield from ((3.5, f"{own}[{i}]") for i in self.ints)
            yield from ((3.5, f"{f}({own}, {x})") for f, x in product(self.helpers, self.numbers))
        if kind.type in ("max", "tuple"):  # PyTorch's max gives values and indices
            yield 2, own + (".values" if kind.type == "max" else "[0]")
        if kind.type in ("zip", "map", "generator"):  # it can be read only once
            yield 1.5, f"list({self.code.of(node)})"

    def _turned(self, node: ast.AST) -> Options:
        kind, own = self.kinds.get(node, UNKNOWN), self._own(node)
        count, is_tensor = len(kind.shape), kind.type == "tensor"
        if kind.type in ("array", "tensor") and 2 <= count <= 5:
            is_viewed = getattr(self.code.parents[node], "attr", "") == "view"
            for i, j in combinations(range(count), 2):
                turn = _turn(is_tensor, count, i, j) + (".contiguous()" if is_viewed else "")
                yield 2 if j - i == 1 else 2.5, own + turn
            for order in permutations(range(count)) if count in (3, 4) else []:
                if count == 3 or order[0] == 0:
                    yield 2.6, f"{own}.{'permute' if is_tensor else 'transpose'}{order}"

    def _terms(self, node: ast.AST, kind: Kind) -> Options:
        """What may follow a value, such as `+ b_Q`. Only shapes that fit are offered."""
        if kind.type == "list":
            yield from ((2.5, f"* {n}") for n in self.ints if len(kind.shape) == 1)
        else:
            yield from ((3, f"/ {self.root(n)}") for n in self.ints)
        for name in self.numbers:
            its = self.scope[name]
            if kind.type == "float" and its.shape:
                for index in product(
                    self.ints if len(its.shape) < 3 else [], repeat=len(its.shape)
                ):
                    item = name + "".join(f"[{i}]" for i in index)
                    yield from ((3.5, f"{sign} {item}") for sign in "+*")
                if len(its.shape) == 1:
                    yield from [(2.5, f"- max({name})"), (2.5, f"/ sum({name})")]
            elif kind.type != "list":
                if all(1 in (m, n) or m == n for m, n in zip(kind.shape[::-1], its.shape[::-1])):
                    yield from ((3, f"{sign} {name}") for sign in "+-*/")
                if kind.shape and len(its.shape) > 1 and kind.shape[-1] == its.shape[-2]:
                    yield 3, f"@ {name}"
                    yield from ((3.5, f"@ {name} + {b}") for b in self.numbers if b[0] == "b")
                if kind.shape and len(its.shape) > 1 and kind.shape[-1] == its.shape[-1]:
                    count = len(its.shape)
                    yield 3.2, f"@ {name}{_turn(its.type == 'tensor', count, count - 2, count - 1)}"
        if variable(node):
            yield from ((2.2 + i / 8, t) for i, t in enumerate(row_terms(variable(node), kind)))


def row_terms(name: str, kind: Kind) -> list[str]:
    """The two halves of a softmax that people leave out, along the last axis first."""
    along = "(dim={}, keepdim=True)" if kind.type == "tensor" else "(axis={}, keepdims=True)"
    steps = [f"- {name}.{'amax' if kind.type == 'tensor' else 'max'}", f"/ {name}.sum"]
    axes = [-1, *range(len(kind.shape) - 1)] if kind.type in ("array", "tensor") else []
    return [step + along.format(axis) for axis in axes for step in steps]


@cache
def _unlike(name: str, other: str) -> float:
    return 1 - SequenceMatcher(None, name, other).ratio()


def _turn(is_tensor: bool, count: int, i: int, j: int) -> str:
    """What swaps axes i and j."""
    if is_tensor:
        return ".transpose(-2, -1)" if i == count - 2 else f".transpose({i}, {j})"
    order = tuple({i: j, j: i}.get(axis, axis) for axis in range(count))
    return ".T" if count == 2 else f".transpose{order}"


def _sign(node: ast.BinOp) -> str:
    return ast.unparse(ast.BinOp(ast.Name("a"), node.op, ast.Name("b"))).split()[1]


def _einsums(letters: str) -> Iterator[str]:
    for term in re.finditer("[a-zA-Z]{2,4}", letters):
        for order in permutations(term[0]):
            yield letters[: term.start()] + "".join(order) + letters[term.end() :]
    places = [i for i, letter in enumerate(letters) if letter.isalpha()]
    for i, other in product(places, sorted({letters[i] for i in places})):
        yield letters[:i] + other + letters[i + 1 :]
