"""How often the judge names the line of a slip, several slips or a whole mistake, and repairs.

Beside it, right/ holds attempts in NumPy and PyTorch, and wrong/ the same with one mistake each,
marked `# FAULT`. They are model-written and model-labelled.
"""

import ast
import json
import re
import subprocess
import sys
from argparse import ArgumentParser
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from mha_judge import kit
from mha_judge.attention.answer import Tolerance
from mha_judge.cases.reading import load_cases
from mha_judge.run.opening import open_runner
from mha_judge.run.outcome import Limits, Submission
from mha_judge.run.verdicts import judge as judged

QUICK_CASES = load_cases(kit.CASES, ["odd_sizes", "exp_overflows"])
FILES = Path(__file__).resolve().parent
JUDGE = [sys.executable, FILES.parents[1] / "judge.py"]
SMALL = [f"--group={group}" for group in ("sample", "edge", "numeric", "random", "form")]
TURN = "transpose|swapaxes|permute|moveaxis"
FUNCTIONS = """max>min max>sum sum>mean sum>max exp>exp2 exp>log sqrt>exp hstack>vstack dot>multiply
hsplit>vsplit concatenate>stack append>extend extend>append zeros>ones inner>dot matmul>multiply
transpose>reshape swapaxes>transpose permute>view softmax>log_softmax triu>tril tril>triu"""
SIGNS = "+>- +>* ->+ ->/ *>+ *>/ />* />// //>/ //>% @>* +=>= +=>-= -=>+= /=>*= *=>/= ==>!="
SIZES = r"(?:[\w\]]\[|(?:range|slice|reshape|view|sqrt)\(|// )((?:[\w ,:*+/-]|self\.)*)(?![\w.[])"
RULES = [  # a kind, what to find in a line, and what to write there
    *(("function", rf"\.{a}\(", f".{b}(") for a, b in re.findall(r"(\S+)>(\S+)", FUNCTIONS)),
    *(("function", rf" {a}\(", f" {b}(") for a, b in [("max", "min"), ("sum", "max")]),
    *(("operator", f" {re.escape(a)} ", f" {b} ") for a, b in re.findall(r"(\S+)>(\S+)", SIGNS)),
    ("attribute", r"\.shape\b", ".size"),
    ("axis", r'(?<=[",>])([a-z]*)([a-z])([a-z])(?=[",-])', r"\1\3\2"),  # einsum's letters
    ("index", r"(?<=\w)\[([\w:]+)(\]\[|, )([\w:]+)\]", r"[\3\2\1]"),
    ("dropped", rf"\.T\b|\.({TURN})\([^()]*\)|, keepdims?=True| ?\*\* ?0\.5", ""),
    ("dropped", r"(?:\b(?:\w+\.)?sqrt|(?<![.\w])transpose)(?:\(([\w.]+)\)|(?=\())", r"\1"),
]


def edits(node, line, scope, sizes):
    """The slips in one node of a line, each as its kind and the changed line."""
    name, before, after = ast.unparse(node), line[: node.col_offset], line[node.end_col_offset :]
    index = re.search(r"[\w\])]\[[^]]*$", before) and "index"
    axis = re.search(rf"(axis=|dim=|\b({TURN}|max|sum|softmax)\((-?\d, )*)$", before) and "axis"
    if name in scope and isinstance(node.ctx, ast.Load):
        # People confuse names that were defined alike: Q with K, i with j, d_k with d_model.
        alike = [o for o in scope if ("." in o, o in sizes) == ("." in name, name in sizes)]
        alike.sort(key=lambda other: -SequenceMatcher(None, scope[name], scope[other]).ratio())
        for other in [other for other in alike if other != name][:2]:
            yield "attribute" if "." in name else index or "variable", before + other + after
    elif re.fullmatch(r"-?\d+(\.\d+)?", name) and not before.endswith("-"):
        value = ast.literal_eval(name)
        for other in (value + 1, value - 1) if value == int(value) else (2 * value, 2):
            yield axis or index or "constant", f"{before}{other}{after}"
    elif isinstance(node, (ast.BinOp, ast.Call)):
        parts = [node.left, node.right] if (sign := getattr(node, "op", None)) else node.args
        spans = [(part.col_offset, part.end_col_offset) for part in parts]
        if not isinstance(sign, (ast.Add, ast.Mult)):
            for (a, b), (c, d) in zip(spans, spans[1:]):
                yield "swap", line[:a] + line[c:d] + line[b:c] + line[a:b] + line[d:]
        if sign:
            yield "dropped", re.match(rf".{{{spans[0][1]}}}\)*", line)[0] + after


def candidates(block, lines, scope):
    """Every slip in a block: its kind, line number and new text, and its statement's lines."""
    sizes = re.findall(r"[\w.]+", " ".join(re.findall(SIZES, "\n".join(lines))))  # not arrays
    for statement in (part for part in ast.iter_child_nodes(block) if isinstance(part, ast.stmt)):
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            own = [a.arg for a in statement.args.args] if hasattr(statement, "args") else []
            yield from candidates(statement, lines, scope | {a: a for a in own if a != "self"})
        elif not re.match(r"""['"]|(from|import|if __name__) |\w+: """, ast.unparse(statement)):
            parts = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr)]
            nodes = [n for part in parts for n in ast.walk(part) if isinstance(n, ast.expr)]
            stored = [n for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
            bound = {n.id: lines[n.lineno - 1].strip() for n in stored}
            lasting = {n.id for n in stored if hasattr(parts[0], "ctx") and n in ast.walk(parts[0])}
            seen = {name: bound[name] for name in bound if name not in lasting} | scope
            span = range(statement.lineno, max((n.end_lineno for n in nodes), default=0) + 1)
            for number in span:
                line = lines[number - 1]
                for k, old, new in RULES:
                    for m in re.finditer(old, line.partition("#")[0]):
                        yield k, number, line[: m.start()] + m.expand(new) + line[m.end() :], span
                for node in (n for n in nodes if n.lineno == n.end_lineno == number):
                    yield from ((k, number, s, span) for k, s in edits(node, line, seen, sizes))
            scope |= {name: bound[name] for name in bound if name in lasting - scope.keys()}
            yield from candidates(statement, lines, scope)


def slips(source, count, random):
    """Up to `count` different slips, each of the kind and then the line used least so far."""
    lines, used = source.split("\n"), Counter()
    tree = ast.parse(re.sub(r"[^\0-\x7f]", "x", source))  # so that offsets count characters
    attributes = {m[1]: m[0] for m in re.finditer(r"(self\.\w+) = .*", source)}
    pool = [slip for slip in candidates(tree, lines, attributes) if slip[2] != lines[slip[1] - 1]]
    while pool and count:
        luck = {slip[0]: random.random() for slip in pool}  # a common kind wins no more ties
        chosen = min(pool, key=lambda s: (used[s[0]], luck[s[0]], used[s[1]], random.random()))
        used.update(chosen[:2])
        pool, count = [slip for slip in pool if slip[1:3] != chosen[1:3]], count - 1
        yield chosen


def own_flags(text):
    """Those that a line such as `# FLAGS: --causal` asks for."""
    return " ".join(re.findall("# FLAGS: (.*)", text)).split()


def judge(lines, *flags):
    """The report on a text, and the seconds taken. Pure Python is too slow for the large cases."""
    attempt.write_text(text := "\n".join(lines), "utf-8")
    flags = *flags, *own_flags(text), *([] if re.search("numpy|torch", text) else SMALL)
    words = [*JUDGE, attempt, "--json", *flags]
    start, done = perf_counter(), subprocess.run(words, capture_output=True)
    return {"verdict": "no verdict"} | json.loads(done.stdout or "{}"), perf_counter() - start


def score(label, lines, faulty):
    """Count what the judge says of one text. It gives the seconds, if the text is wrong."""
    report, seconds = judge(lines, "--fix")
    if report["verdict"] == "no verdict":  # a refusal, or a crash of the judge, must be seen
        print(f"{label}\n    no verdict: {report.get('error')}")
    if report["verdict"] not in ("WA", "RE"):
        left_out[report["verdict"]] += 1
        return None
    named = next((finding.get("line") for finding in report["diagnosis"]), None)
    results = ["no line" if named is None else "exact line" if named in faulty else "misleading"]
    fixes = {f["line"]: f for finding in report["diagnosis"] if (f := finding.get("fix"))}
    for first in sorted(fixes, reverse=True):
        lines = [*lines[: first - 1], fixes[first]["text"], *lines[fixes[first]["end_line"] :]]
    stress = [*JUDGE, "stress", attempt, "--inputs=200", "--seed=7919"]  # not the judge's own seed
    stress += own_flags("\n".join(lines))
    passes = fixes and (mended := judge(lines)[0])["verdict"] == "AC"
    has_no_reference = passes and "projections" in mended.get("untested", ())  # and so no stress
    stressed = passes and not has_no_reference and subprocess.run(stress, capture_output=True)
    holds = passes and not (stressed and stressed.returncode)
    results.append("repaired" if holds else "false repair" if fixes else "no repair")
    tally.update(["scored", *results])
    if args.verbose and results != ["exact line", "repaired"]:
        print(f"{label}\n    {', '.join(results)}; named {named}", *fixes.values(), flush=True)
    return seconds


def several(source, random):
    """Three to five slips, in different statements: the text's lines, and the faulty ones."""
    lines, faulty = source.split("\n"), {}
    wanted = random.randint(3, 5)
    for _, number, new, span in slips(source, 40, random):
        alone = [*source.split("\n")[: number - 1], new, *source.split("\n")[number:]]
        if len(faulty) < wanted and span not in faulty and is_wrong(alone):
            lines[number - 1] = faulty[span] = new
    return lines, faulty


def is_wrong(lines):
    """By the judge's verdict alone, which needs no diagnosis."""
    attempt.write_text("\n".join(lines), "utf-8")
    with open_runner(Submission(attempt), Limits()) as runner:
        results = judged(runner, [*QUICK_CASES, *runner.form.cases()], Tolerance())
        return any(result.verdict.is_wrong for result in results)


parser = ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="*", type=Path, help="right files (default: right/)")
parser.add_argument("--per-file", type=int, default=10, metavar="N", help="slips drawn (10)")
parser.add_argument("--several", action="store_true", help="N attempts, each with 3 to 5 slips")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("-v", "--verbose", action="store_true", help="list each miss")
parser.add_argument("--keep", type=Path, metavar="DIR", help="write the slips here, marked")
parser.add_argument("--whole", nargs="?", const=FILES / "wrong", type=Path, help="a marked DIR")
args, tally, left_out, ratios = parser.parse_args(), Counter(), Counter(), []
attempt = Path((scratch := TemporaryDirectory()).name, "attempt.py")
right = args.files or sorted(FILES.glob("right/*.py"))
for path in sorted(args.whole.glob("*.py")) if args.whole else right:
    lines = (source := path.read_text("utf-8")).split("\n")
    if args.whole:
        if marked := [number for number, line in enumerate(lines, 1) if "# FAULT" in line]:
            score(f"{path.name} {marked}", [re.sub(r" *# FAULT.*", "", s) for s in lines], marked)
        continue
    reports, seconds = zip(*(judge(lines) for _ in range(2)))
    if reports[0]["verdict"] != "AC":
        print(f"Skipped {path.name}, which is not accepted: {reports[0]['verdict']}")
        continue
    random = Random(f"{args.seed} {path.name}")
    for _ in range(args.per_file if args.several else 0):
        slipped, faulty = several(source, random)
        label = "\n  + ".join([path.name, *(new.strip() for new in faulty.values())])
        if taken := score(label, slipped, [number for span in faulty for number in span]):
            ratios.append(taken / median(seconds))
    drawn = [] if args.several else slips(source, args.per_file, random)
    for i, (kind, number, new, span) in enumerate(drawn):
        above, (old, *below) = lines[: number - 1], lines[number - 1 :]
        if args.keep:
            args.keep.mkdir(parents=True, exist_ok=True)
            kept = args.keep / f"{path.stem}_{i}_{kind}.py"
            kept.write_text("\n".join([*above, new + "  # FAULT", *below]), "utf-8")
        label = f"{path.name}:{number} ({kind})\n  - {old.strip()}\n  + {new.strip()}"
        if taken := score(label, [*above, new, *below], span):
            ratios.append(taken / median(seconds))
scratch.cleanup()
print(f"{tally['scored']} wrong files scored; left out: {dict(left_out) or 'none'}")
for name in ("exact line", "misleading", "no line", "repaired", "false repair"):
    print(f"{name:13}{tally[name]:4}  {tally[name] / max(tally['scored'], 1):6.1%}")
if ratios:
    print(f"The median wrong file takes {median(ratios):.2f} times as long as its right original")
