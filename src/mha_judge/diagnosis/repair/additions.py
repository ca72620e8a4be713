"""What may be missing around a value: a root, a transpose, a term. editor.py explains the costs."""

from __future__ import annotations

import ast
from itertools import combinations, permutations, product

from ...recording.code import variable
from ...recording.kinds import Kind
from .edit import grouped
from .editor import Editor, Rewrites, library_for

PARTS_FIRST = (2, 0, 3, 1, 4), (3, 0, 2, 1, 4)
HAS_A_SOFTMAX = "softmax(", "Softmax(", "exp(", "scaled_dot_product_attention("
MODULE_FOR_EXP = {"float": "math", "array": "np", "tensor": "torch"}


def additions(editor: Editor, node: ast.AST) -> Rewrites:
    kind = editor.kind(node)
    if kind.is_scalar:
        yield from _to_a_scalar(editor, node)
    if kind.is_numbers:
        yield from transposed(editor, node)
        yield from ((2.2, f"{helper}({editor.text(node)})") for helper in editor.helpers)
        for cost, term in _terms(editor, node):
            yield cost, grouped(f"{editor.operand(node)} {term}")
    if kind.is_array:
        yield from _to_an_array(editor, node)
    module = MODULE_FOR_EXP.get(kind.type)
    is_argument = isinstance(editor.code.parents[node], ast.Call)
    if module in editor.scope and (is_argument or not isinstance(node, ast.Name)):
        yield 2.4, f"{module}.exp({editor.text(node)})"
    elif module and "exp" in editor.scope:
        yield 2.4, f"exp({editor.text(node)})"
    yield from _to_a_collection(editor, node)


def _to_a_scalar(editor: Editor, node: ast.AST) -> Rewrites:
    own = editor.operand(node)
    yield 1.8, editor.root(editor.text(node))
    yield 2.5, grouped(f"-{own}")
    if editor.kind(node).type == "float":
        if "self.training" in editor.scope:  # it may be a dropout rate
            yield 0.5 if "drop" in own else 2, grouped(f"{own} if self.training else 0.0")
        return
    yield 2, grouped(f"{own} ** -0.5")
    yield from ((2, grouped(f"{own} {sign} 1")) for sign in "+-")
    if _is_under_a_root(editor, node):  # the model's width for a head's is the commonest slip
        yield from ((1.4, grouped(f"{own} // {other}")) for other in editor.ints)
    for sign, other in product(("//", "*", "+", "-"), editor.ints):
        yield 2.3, grouped(f"{own} {sign} {other}")
    for index, width in combinations(editor.ints, 2):
        yield 4, grouped(f"{own} + {index} * {width}")
    for sign, parts in product(("*", "//"), (3, 2)):  # Q, K and V in one layer, or K and V
        yield 3.5, grouped(f"{own} {sign} {parts}")


def _is_under_a_root(editor: Editor, node: ast.AST) -> bool:
    outer = editor.code.parents[node]
    if isinstance(outer, ast.Call):
        return editor.text(outer.func).endswith("sqrt")
    return isinstance(outer, ast.BinOp) and isinstance(outer.op, ast.Pow) and outer.left is node


def _to_an_array(editor: Editor, node: ast.AST) -> Rewrites:
    own = editor.operand(node)
    yield from ((2.8, own + ending) for ending in ("[:, None]", "[..., None]", "[0]"))
    yield 2.5, f"~{own}"
    if isinstance(getattr(editor.code.parents[node], "op", None), ast.Add):  # a mask of 0 and 1
        yield 2.3, grouped(f"{own} * -1e9")
    if isinstance(editor.code.parents[node], ast.Compare):  # a distance, for a window
        yield 1.5, f"abs({editor.text(node)})"
    if variable(node).startswith("self."):  # it may be a table for the longest sequence
        cuts = ("[:{0}]", "[:{0}, :{0}]", "[..., :{0}, :{0}]")
        lengths = (name for name in editor.ints if "." not in name)
        yield from ((1.4, own + cut.format(length)) for length, cut in product(lengths, cuts))
    if isinstance(editor.code.parents[node], ast.If):  # an array there is surely a slip
        yield 0, f"{own} is not None"
    if editor.kind(node).type == "tensor":
        yield from ((2.2, own + ending) for ending in (".contiguous()", ".unsqueeze(1)"))
        has_one = any(word in editor.code.text for word in HAS_A_SOFTMAX)
        yield 3 if has_one else 1.2, f"{own}.softmax(dim=-1)"


def _to_a_collection(editor: Editor, node: ast.AST) -> Rewrites:
    own, kind = editor.operand(node), editor.kind(node).type
    if kind == "list":
        yield from ((3.5, f"{own}[{index}]") for index in ("0", *editor.ints))
        yield from ((3.5, f"{f}({own}, {x})") for f, x in product(editor.helpers, editor.numbers))
    elif kind == "tuple":
        yield 2, f"{own}[0]"
    elif kind == "max":  # PyTorch's gives values and indices
        yield 2, f"{own}.values"
    elif kind in ("zip", "map", "generator"):  # it can be read only once
        yield 1.5, f"list({editor.text(node)})"


def transposed(editor: Editor, node: ast.AST) -> Rewrites:
    kind, own = editor.kind(node), editor.operand(node)
    axes, library = len(kind.shape), library_for(kind)
    if not (kind.is_array and 2 <= axes <= 5):
        return
    is_viewed = getattr(editor.code.parents[node], "attr", "") == "view"
    for i, j in combinations(range(axes), 2):
        swap = library.swap_code(axes, i, j) + (".contiguous()" if is_viewed else "")
        yield 2 if j - i == 1 else 2.5, own + swap
    for order in permutations(range(axes)):
        if axes == 3 or (axes == 4 and order[0] == 0):  # of four, the batch stays first
            yield 2.6, f"{own}.{library.permute_method}{order}"
    if axes == 5:  # Q, K and V from one layer, part by part or head by head
        yield from ((1.9, f"{own}.{library.permute_method}{order}") for order in PARTS_FIRST)


def _terms(editor: Editor, node: ast.AST) -> Rewrites:
    """What may follow a value, such as `+ b_Q`. Only shapes that fit are offered."""
    kind = editor.kind(node)
    if kind.type == "list":
        if len(kind.shape) == 1:
            yield from ((2.5, f"* {count}") for count in editor.ints)
        return
    yield from ((3, f"/ {editor.root(size)}") for size in editor.ints)
    for name in editor.numbers:
        if name == variable(node):  # nobody means `x - x`, which would switch x off for good
            continue
        if kind.type == "float" and editor.scope[name].shape:
            yield from _terms_of_a_number(editor, name)
        else:
            yield from _terms_of_an_array(editor, kind, name)


def _terms_of_a_number(editor: Editor, name: str) -> Rewrites:
    axes = len(editor.scope[name].shape)
    if axes <= 2:
        for index in product(editor.ints, repeat=axes):
            item = name + "".join(f"[{i}]" for i in index)
            yield from ((3.5, f"{sign} {item}") for sign in "+*")
    if axes == 1:
        yield from [(2.5, f"- max({name})"), (2.5, f"/ sum({name})")]


def _terms_of_an_array(editor: Editor, kind: Kind, name: str) -> Rewrites:
    other = editor.scope[name]
    if all(1 in (m, n) or m == n for m, n in zip(kind.shape[::-1], other.shape[::-1])):
        yield from ((3, f"{sign} {name}") for sign in "+-*/")
    axes = len(other.shape)
    if not kind.shape or axes < 2:
        return
    if kind.shape[-1] == other.shape[-2]:
        yield 3, f"@ {name}"
        yield from ((3.5, f"@ {name} + {bias}") for bias in editor.numbers if bias.startswith("b"))
    if kind.shape[-1] == other.shape[-1]:
        yield 3.2, f"@ {name}{library_for(other).swap_code(axes, axes - 2, axes - 1)}"


def row_terms(name: str, kind: Kind) -> list[str]:
    """The two halves of a softmax that people leave out, along the last axis first."""
    if not kind.is_array:
        return []
    library = library_for(kind)
    steps = f"- {name}.{library.max_method}", f"/ {name}.sum"
    return [
        f"{step}({library.axis_keyword}={axis}, {library.keep_keyword}=True)"
        for axis in (-1, *range(len(kind.shape) - 1))
        for step in steps
    ]
