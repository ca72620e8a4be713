"""Imports point one way, and messages stay data until they are shown."""

import ast
from importlib.util import resolve_name

from support import ROOT

SOURCE = ROOT / "src"
# From the bottom up. A module may import from its own layer and from those before it.
LAYERS = [
    ("messages", "files", "kit", "origins", "signatures"),
    ("overlay",),
    ("attention",),
    ("arrays",),
    ("crash",),
    ("variants",),
    ("cases",),
    ("source",),
    ("recording",),
    ("calling",),
    ("inference",),
    ("core",),
    ("checks",),
    ("run",),
    ("diagnosis",),
    ("judgement",),
    ("report",),
    ("checking",),
    ("commands",),
    ("cli",),
    ("__init__", "__main__"),
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
HEIGHT["__version__"] = 0  # a constant, which the package holds before it imports anything else
WORDING = ("mha_judge.messages.render", "mha_judge.report.language")
TEMPLATES = {"Message": 1, "Plural": 2, "UsageError": 1}  # how many of its arguments are templates
NODES = [
    (path.relative_to(SOURCE), node)
    for path in sorted((SOURCE / "mha_judge").rglob("*.py"))
    if "starters" not in path.parts  # those are for learners to fill in
    for node in ast.walk(ast.parse(path.read_text("utf-8")))
]


def layer(path):
    return path.with_suffix("").parts[1]


def imports():
    """Each file and line, with the full name of what it imports from the judge."""
    for path, node in NODES:
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(path.parts[:-1]))
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from ((path, node.lineno, name) for name in names if name.startswith("mha_judge."))


def test_every_module_has_its_layer():
    assert {layer(path) for path, _ in NODES} == {name for names in LAYERS for name in names}


def test_imports_point_one_way():
    upward = [
        f"{path}:{line} imports {name}"
        for path, line, name in imports()
        if HEIGHT[name.split(".")[1]] > HEIGHT[layer(path)]
    ]
    assert upward == []


def test_only_the_layers_that_show_a_message_put_it_into_words():
    users = {layer(path) for path, _, name in imports() if name.startswith(WORDING)}
    users |= {layer(path) for path, node in NODES if getattr(node, "attr", "") == "render"}
    assert "report" in users
    assert users - {"report", "checking", "commands", "cli"} == set()


def test_no_template_is_an_f_string():
    found = []
    for path, node in NODES:
        if isinstance(node, ast.Call):
            count = TEMPLATES.get(ast.unparse(node.func).rpartition(".")[2], 0)
            if any(map(is_formatted, node.args[:count])):
                found.append(f"{path}:{node.lineno}")
    assert found == []


def is_formatted(node):
    """Whether it is an f-string, or is joined or chosen from one. A call's values may be."""
    if isinstance(node, (ast.BinOp, ast.BoolOp, ast.IfExp)):
        return any(map(is_formatted, ast.iter_child_nodes(node)))
    return isinstance(node, ast.JoinedStr)
