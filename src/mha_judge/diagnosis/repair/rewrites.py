"""Changes to what is there, for each kind of node. editor.py explains the costs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher, get_close_matches
from functools import cache
from itertools import combinations, permutations, product
from typing import Any

from ...arrays import array_attributes, is_misspelt_method
from ...recording.code import is_an_update, is_target, own_nodes, stored_names, variable
from ...recording.kinds import Kind
from ...source.names import Role
from .additions import transposed
from .calls import rewrites_of_call
from .edit import grouped
from .editor import Editor, Rewrites, role_of, sign_of

SIGNS = ("+", "-", "*", "/", "//", "@", "%")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
ASSIGNING_SIGNS = ("+=", "-=", "*=", "/=")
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
WELL_KNOWN = [*(name for family in FAMILIES for name in family), "tolist", "array", "einsum"]
INDICES = {"int", "slice", "range", "tuple"}
FOR_A_HEADS_WIDTH = 0.4  # less, since the model's width in its place is the commonest wrong name
IS_ADDED, AGAINST_CUSTOM = "bias|mask", 1.5  # so a wrong sign lies where such a term is made
TINY = 1e-3
MOST_SWAPPED = 5  # items of a tuple, of which every pair is tried


def rewrites(editor: Editor, node: ast.AST) -> Rewrites:
    if variable(node):
        yield from _variable(editor, node)
    elif type(node) in BY_KIND_OF_NODE:
        yield from BY_KIND_OF_NODE[type(node)](editor, node)


# ---- Names


def _variable(editor: Editor, node: ast.AST) -> Rewrites:
    name = variable(node)
    kind = editor.kinds.get(node) or editor.scope.get(name)
    yield from _relatives(name)
    if name == "self" or (kind and kind.type == "module"):
        return
    if is_target(node):  # it may be meant to bind a name that is still missing
        named = map(variable, ast.walk(editor.code.function(node) or editor.code.trees[0]))
        others = dict.fromkeys(other for other in named if _may_be_bound(editor, other, name))
        yield from ((2.5 + 2 * _unlike(name, other), other) for other in others)
        return
    for other, its_kind in editor.scope.items():
        if (cost := _cost_of_renaming(kind, its_kind, _unlike(name, other))) is not None:
            yield cost - FOR_A_HEADS_WIDTH * _is_for_a_head(name, other), other
    if kind and kind.is_object and not _is_called(editor, node):  # a rate or a size may be meant
        yield from ((1.8, other) for other in editor.scope if ("." in other) == ("." in name))
    if kind and kind.is_scalar and _is_called(editor, node):
        yield from ((1, other) for other, its_kind in editor.scope.items() if its_kind.is_object)
    if isinstance(editor.code.parents[node], ast.If):
        yield from ((0.5, flag) for flag in editor.named("bool"))
    if isinstance(getattr(editor.code.parents[node], "ops", [None])[0], (ast.Is, ast.IsNot)):
        yield from ((1, other) for other in editor.named("NoneType"))
    yield from _named_like_its_keyword(editor, node)
    if kind and kind.type == "int":
        yield from _size(editor, node)


def _may_be_bound(editor: Editor, name: str, instead: str) -> bool:
    """An attribute is taken for another, or for the local variable of its own name."""
    is_a_module = name in editor.scope and editor.scope[name].type == "module"
    if is_a_module or name in ("", "self", "super", *editor.texts):
        return False
    is_same_word = name.removeprefix("self.") == instead.removeprefix("self.")
    return is_same_word or ("." in name) == ("." in instead)


def _named_like_its_keyword(editor: Editor, node: ast.AST) -> Rewrites:
    """`is_causal=self.causal`, whatever stands there."""
    words = (getattr(editor.code.parents[node], "arg", None) or "").split("_")
    yield from ((1.2, other) for other in editor.scope if other.split(".")[-1] in words)


def _is_for_a_head(old: str, new: str) -> bool:
    return role_of(old) is Role.WIDTH and role_of(new) is Role.HEAD_WIDTH


def _size(editor: Editor, node: ast.AST) -> Rewrites:
    yield from ((2.5, number) for number in ("0", "1", "-1"))
    if isinstance(editor.code.parents[node], ast.Assign):  # a count, where a ratio is meant
        cost = 1.5 if editor.code.is_in_constructor(node) else 0.8  # elsewhere a copy is idle
        yield from ((cost, f"{total} // {variable(node)}") for total in editor.ints)
        yield from ((cost, f"{variable(node)} * {width}") for width in editor.ints)  # or an offset
    # Where no name holds a head's width, the model's is the nearest to hand.
    has_head_width = Role.HEAD_WIDTH in map(role_of, editor.ints)
    cost = 1.3 if role_of(variable(node)) is Role.WIDTH and not has_head_width else 3.5
    yield from ((cost, f"{array}.shape[-1]") for array in editor.named("array", "tensor"))


def _is_called(editor: Editor, node: ast.AST) -> bool:
    return getattr(editor.code.parents[node], "func", None) is node


def _cost_of_renaming(old: Kind | None, new: Kind, unlike: float) -> float | None:
    """None if nobody would take the one for the other. `unlike` compares their names."""
    if not old:  # it is undefined, so it is misspelt
        is_a_switch = new.type == "bool" and unlike > 0.5  # as a factor, it would drop a term
        return None if is_a_switch else 1 + 2 * unlike
    if old == new:
        return 1 + unlike / 4
    if old.is_object and new.is_object:  # one layer for another
        return 1.8 + unlike / 4
    if all(kind.is_numbers or kind.type == "int" for kind in (old, new)):
        return (1.5 if old.is_scalar == new.is_scalar else 3.5) + unlike / 4
    if old.type in ("device", "dtype") and new.type == "int":
        return 1.5
    return 1.8 if {old.type, new.type} <= INDICES else None


@cache
def _unlike(name: str, other: str) -> float:
    return 1 - SequenceMatcher(None, name, other).ratio()


def _relatives(name: str) -> Rewrites:
    others = (other for family in FAMILIES if name in family for other in family)
    yield from ((0.7, other) for other in others if "empty" not in other)  # it may pass by luck


@cache
def _is_misspelt(name: str) -> bool:
    return is_misspelt_method(name)


def _attribute(editor: Editor, node: ast.Attribute) -> Rewrites:
    owner = editor.text(node).removesuffix(node.attr)
    misspelt = [(1.2, name) for name in get_close_matches(node.attr, WELL_KNOWN, 2, 0.75)]
    if editor.kind(node.value).type in ("array", "tensor") and _is_misspelt(node.attr):
        misspelt += [(0, name) for name in get_close_matches(node.attr, array_attributes(), 3)]
    yield from ((cost, owner + name) for cost, name in [*_relatives(node.attr), *misspelt])
    if node.attr == "T":
        yield 1.2, editor.operand(node.value)
        yield from ((cost - 1, text) for cost, text in transposed(editor, node.value))


# ---- Constants


def _constant(editor: Editor, node: ast.Constant) -> Rewrites:
    value, text = node.value, editor.text(node)
    if isinstance(value, bool):
        yield 1, str(not value)
        yield from ((1.5, grouped(f"{name} is None")) for name in editor.named("NoneType"))
    elif isinstance(value, str):
        yield from ((cost, text.replace(value, other)) for cost, other in _string(value))
    elif isinstance(value, (int, float)) and not isinstance(editor.code.parents[node], ast.UnaryOp):
        yield from _number(editor, value)


def _string(value: str) -> Rewrites:
    if re.fullmatch(r"[a-zA-Z,. ]+->[a-zA-Z. ]*", value):
        yield from ((1, letters) for letters in _einsums(value))
    if re.fullmatch(r"[\w .()]+ -> [\w .()]+", value):
        yield from _rearranged(value)
    if value.lstrip("-") == "inf":
        yield 1, "inf" if "-" in value else "-inf"


def _number(editor: Editor, value: float) -> Rewrites:
    near = [value - 1, value + 1, -value] if value == int(value) else [-value]
    usual = [0.5, -0.5, 0.0, 1.0] if isinstance(value, float) else [-1, 0, 1, 2, -2, 3, 0.5, -0.5]
    yield from ((1, grouped(repr(number))) for number in near)
    yield from ((1.3, grouped(repr(number))) for number in usual)
    yield from ((2, name) for name in editor.ints)
    if value in (2, 3):  # for as many layers in one
        yield from ((2.3, grouped(f"{value} * {name}")) for name in editor.ints)
    yield from ((3, editor.root(name)) for name in editor.ints)
    if 0 < abs(value) < TINY:  # 1e-9 for -1e9
        yield 1, "(-1e9)"
    yield 1.3 if value <= 0 else 2.5, 'float("-inf")'


def _einsums(letters: str) -> Iterator[str]:
    """The pattern with the letters of one term in another order, or with one letter changed."""
    for term in re.finditer("[a-zA-Z]{2,4}", letters):
        for order in permutations(term[0]):
            yield letters[: term.start()] + "".join(order) + letters[term.end() :]
    places = [i for i, letter in enumerate(letters) if letter.isalpha()]
    for i, other in product(places, sorted({letters[i] for i in places})):
        yield letters[:i] + other + letters[i + 1 :]


def _rearranged(pattern: str) -> Rewrites:
    """An einops pattern with two axes of one side swapped, first within brackets."""
    for first, second in combinations(re.finditer(r"\w+", pattern), 2):
        before, after = pattern[: first.start()], pattern[second.end() :]
        between = pattern[first.end() : second.start()]
        is_in_a_group = before.endswith("(") and ")" not in between
        if "->" not in between:
            yield 0.9 if is_in_a_group else 1.0, before + second[0] + between + first[0] + after


# ---- Operators


def _signs(
    editor: Editor, node: ast.AST, left: ast.AST, right: ast.AST, signs: Sequence[str]
) -> Rewrites:
    code = editor.code
    (start, end), (_, gap_start), (gap_end, _) = code.span(node), code.span(left), code.span(right)
    before, gap, after = (
        code.data[start:gap_start],
        code.data[gap_start:gap_end],
        code.data[gap_end:end],
    )
    for sign in signs:
        yield (
            1.1,
            (before + re.sub(rb"[-+*/@%=!<>&|]+", sign.encode(), gap, count=1) + after).decode(),
        )


def _unary(editor: Editor, node: ast.UnaryOp) -> Rewrites:
    yield 1, editor.operand(node.operand)
    value = node.operand.value if isinstance(node.operand, ast.Constant) else None
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        yield from _number(editor, -value)


def _binary(editor: Editor, node: ast.BinOp) -> Rewrites:
    left, right = node.left, node.right
    kinds = editor.kind(left), editor.kind(right)
    is_data = any(kind.shape for kind in kinds) or all(kind.is_numbers for kind in kinds)
    signs = [sign for sign in SIGNS if not (is_data and sign in ("//", "%"))]
    if isinstance(right, (ast.Constant, ast.UnaryOp)):  # another power can fill the memory
        signs.append("**")
    if sign_of(node) in "&|":
        signs = ["&", "|"]
    is_a_term = sign_of(node) == "+" and re.search(IS_ADDED, variable(right))
    extra = AGAINST_CUSTOM if is_a_term else 0.0
    yield from ((cost + extra, text) for cost, text in _signs(editor, node, left, right, signs))
    if sign_of(node) == "*" and "bias" in " ".join(stored_names(editor.code.statement(node))):
        yield 1.1, editor.replaced(node, (left, f"-{editor.operand(left)}"))
    if sign_of(node) not in "+*&|" or not all(kind.is_array or kind.is_scalar for kind in kinds):
        swapped = (left, editor.operand(right)), (right, editor.operand(left))
        yield 1.2, editor.replaced(node, *swapped)
    yield from ((1.8, editor.operand(side)) for side in (left, right))
    yield from _term_without_its_factor(editor, node)
    yield from _misunderstood_operator(editor, node)
    yield from _regrouped(editor, node)


def _term_without_its_factor(editor: Editor, node: ast.BinOp) -> Rewrites:
    """`a * cos + b * sin` for `a + b * sin`, with a factor from any product of the function."""
    bare = [side for side in (node.left, node.right) if not _is_a_product(editor, side)]
    if sign_of(node) not in "+-" or len(bare) != 1 or not editor.kind(bare[0]).is_array:
        return
    nodes = ast.walk(editor.code.function(node) or node)
    factors = (vars(other)["right"] for other in nodes if _is_a_product(editor, other))
    for factor in dict.fromkeys(map(editor.operand, factors)):
        yield 1.3, editor.replaced(node, (bare[0], f"{editor.operand(bare[0])} * {factor}"))


def _is_a_product(editor: Editor, node: ast.AST) -> bool:
    """Whether it multiplies by an array, number by number."""
    return isinstance(node, ast.BinOp) and sign_of(node) == "*" and editor.kind(node.right).is_array


def _misunderstood_operator(editor: Editor, node: ast.BinOp) -> Rewrites:
    """What was meant, where an operator does something else than people expect."""
    left, right, sign = editor.text(node.left), editor.text(node.right), sign_of(node)
    left_type, right_type = editor.kind(node.left).type, editor.kind(node.right).type
    if sign == "*" and isinstance(node.left, ast.List) and len(node.left.elts) == 1:
        item = node.left.elts[0]
        # One layer for all heads, or one list for all rows, is surely a slip.
        cost = -1 if isinstance(item, ast.Call) or editor.kind(item).type == "list" else 1.5
        yield cost, f"[{editor.text(item)} for _ in range({right})]"
    if sign == "@" and left.endswith(".T"):
        yield 1.2, f"{left.removesuffix('.T')} @ {grouped(right)}.T"
    if sign == "+" and left_type == right_type == "list":
        yield 1.5, f"[x + y for x, y in zip({left}, {right})]"
    if sign == "*" and left_type == "array":
        yield 2.5, f"np.where({right}, {left}, -np.inf)"
        yield 2.5, f"np.where({left}, {right}, 0.0)"  # 0 times infinity is NaN
    if sign == "*" and left_type == "tensor":
        yield 2.5, f'{grouped(left)}.masked_fill({grouped(right)} == 0, float("-inf"))'


def _regrouped(editor: Editor, node: ast.BinOp) -> Rewrites:
    """For brackets that were forgotten, or put in the wrong place."""
    chains = []
    if isinstance(left := node.left, ast.BinOp):
        chains.append(((left.left, left.right, node.right), (left, node)))
    if isinstance(right := node.right, ast.BinOp):
        chains.append(((node.left, right.left, right.right), (node, right)))
    for terms, operations in chains:
        (a, b, c), (first, second) = map(editor.operand, terms), map(sign_of, operations)
        yield 2, grouped(f"({a} {first} {b}) {second} {c}")
        yield 2, grouped(f"{a} {first} ({b} {second} {c})")
        yield 2.5, grouped(f"({a} {second} {c}) {first} {b}")


def _comparison(editor: Editor, node: ast.Compare) -> Rewrites:
    yield from _signs(editor, node, node.left, node.comparators[0], COMPARISONS)
    if editor.kind(node.left).is_array:  # a window has two ends
        own, distance = editor.operand(node), editor.operand(node.left)
        near = f"& ({distance} >= 0)", f"| ({distance} < 0)"
        sizes = [size for size in editor.ints if "window" in size]
        far = (f"{end} {n})" for n in sizes for end in (f"& ({distance} <", f"| ({distance} >="))
        for other_end in (*near, *far):
            yield 1.4, grouped(f"{own} {other_end}")


# ---- Statements


def _augmented_assignment(editor: Editor, node: ast.AugAssign) -> Rewrites:
    joins_masks = isinstance(node.op, (ast.BitAnd, ast.BitOr))
    signs = ("&=", "|=") if joins_masks else (*ASSIGNING_SIGNS, "//=")
    yield from _signs(editor, node, node.target, node.value, ["=", *signs])
    if editor.text(node.value) == "1":  # it counts calls, where tokens were meant
        yield from ((1, editor.replaced(node, (node.value, count))) for count in editor.ints)


def _assignment(editor: Editor, node: ast.Assign) -> Rewrites:
    target = node.targets[0]
    has_a_value = isinstance(target, ast.Subscript) or variable(target) in editor.scope
    if has_a_value and not is_an_update(node):
        yield from _signs(editor, node, target, node.value, ASSIGNING_SIGNS)
    if "scal" in variable(target) and editor.kind(node.value).type == "float":  # written anew
        widths = (name for name in editor.ints if role_of(name) is Role.HEAD_WIDTH)
        for width, power in product(widths, (-0.5, 0.5)):
            yield 2.5, editor.replaced(node, (node.value, f"{width} ** {power}"))


def _bare_expression(editor: Editor, node: ast.Expr) -> Rewrites:
    yield 2.5, f"return {editor.text(node)}"
    if editor.kind(node.value).is_numbers:  # a result that was thrown away is surely a slip
        read = [name for name in map(variable, own_nodes(node)) if name in editor.numbers]
        yield from ((0, f"{name} = {editor.text(node)}") for name in read[:2])


# ---- Items and indices


def _items(editor: Editor, node: ast.Tuple | ast.List) -> Rewrites:
    for pair in combinations(node.elts[:MOST_SWAPPED], 2):
        yield 1.2, editor.swapped(node, *pair)
    if len(node.elts) == 2:
        yield 3, editor.text(node.elts[0])
        yield from _other_keys_and_values(editor, node)
        yield from _one_half_negated(editor, node)


def _one_half_negated(editor: Editor, pair: ast.Tuple | ast.List) -> Rewrites:
    """`(-x2, x1)` for `(x2, x1)`, as a rotation needs."""
    first, second = pair.elts
    are_halves = editor.kind(first).is_array and editor.kind(first) == editor.kind(second)
    if are_halves and editor.text(first) != editor.text(second):
        for half in pair.elts:
            yield 1.3, editor.replaced(pair, (half, f"-{editor.operand(half)}"))


def _other_keys_and_values(editor: Editor, pair: ast.Tuple | ast.List) -> Rewrites:
    """`(all_k, all_v)` for `(k, v)`. A cache that is handed on is wrong in both or in neither."""

    def are_keys_and_values(first: str, second: str) -> bool:
        return "k" in first.lower() and "v" in second.lower()

    own = tuple(map(variable, pair.elts))
    if is_target(pair) or not are_keys_and_values(*own):
        return
    arrays = [name for name in editor.numbers if editor.scope[name].shape and name not in own]
    for keys, values in combinations(arrays, 2):
        if are_keys_and_values(keys, values) and editor.scope[keys] == editor.scope[values]:
            yield 0.5, editor.replaced(pair, *zip(pair.elts, (keys, values)))


def _subscript(editor: Editor, node: ast.Subscript) -> Rewrites:
    if isinstance(node.value, ast.Subscript):
        yield 1.1, editor.swapped(node, node.slice, node.value.slice)
    if not isinstance(node.slice, ast.Tuple) and isinstance(node.ctx, ast.Load):
        yield 2, editor.replaced(node, (node.slice, f":, {editor.text(node.slice)}"))
    if editor.kind(node.value).is_numbers:
        yield 2.5, editor.text(node.value)
    if variable(node.value).startswith("self.") and isinstance(node.ctx, ast.Load):
        cuts = (f"{editor.text(node.slice)}, :{end}" for end in editor.offsets)  # of a long cache
        yield from ((0.5, editor.replaced(node, (node.slice, cut))) for cut in cuts)


def _slice(editor: Editor, node: ast.Slice) -> Rewrites:
    if node.lower and node.upper:
        yield 1.5, editor.swapped(node, node.lower, node.upper)
    if node.upper and not (node.lower or node.step):  # new tokens come after those in a cache
        count = editor.operand(node.upper)
        yield from ((0.9, f"{start}:{start} + {count}") for start in editor.offsets)
        yield from ((1.0, f"{end} - {count}:{end}") for end in editor.offsets)
        yield 1.0, f"-{count}:"  # the last ones, and not the first
    for i, width in permutations(editor.ints, 2):
        yield 3.5, f"{i} * {width}:({i} + 1) * {width}"


BY_KIND_OF_NODE: dict[type, Callable[[Editor, Any], Rewrites]] = {
    ast.Assign: _assignment,
    ast.Attribute: _attribute,
    ast.AugAssign: _augmented_assignment,
    ast.BinOp: _binary,
    ast.Call: rewrites_of_call,
    ast.Compare: _comparison,
    ast.Constant: _constant,
    ast.Expr: _bare_expression,
    ast.List: _items,
    ast.Slice: _slice,
    ast.Subscript: _subscript,
    ast.Tuple: _items,
    ast.UnaryOp: _unary,
}
