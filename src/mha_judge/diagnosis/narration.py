"""What a trace shows, for a reader: in the user's own names, and in sizes such as T and d_k."""

from __future__ import annotations

import ast
import re
import textwrap
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ..attention.forward import STAGES, Stage
from ..attention.problem import Problem
from ..messages import Joined, Message, Text, lines
from ..run.crashes import advice
from .code import Edit, variable
from .fingerprints import (
    BARE_SCORES,
    HIDDEN,
    MILESTONES,
    PRODUCTS,
    SCORES,
    UNBIASED,
    WEIGHTS,
    H,
    K,
    O,
    Q,
    Quantity,
    Reading,
    V,
    X,
    hides,
)
from .recording import Step, kind_of
from .trace import Trace

CODE_WIDTH, ERROR_WIDTH = 48, 120
ONE_NUMBER, AND = Message("a single number"), Message(" and ")


class Narrator:
    """The values of one run."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.sizes = trace, _named_sizes(trace.table.problem)

    def quoted(self, step: Step) -> str:
        """Its code. An assignment goes by its target."""
        node = getattr(step.node, "targets", [getattr(step.node, "target", step.node)])[0]
        text = " ".join(self.trace.code.of(node).split())
        return f"`{text if len(text) <= CODE_WIDTH else text[: CODE_WIDTH - 1] + '…'}`"

    def shape(self, shape: tuple[int, ...]) -> str:
        named = re.sub(r"\d+", lambda n: self.sizes.get(int(n[0]), n[0]), str(shape))
        return named if named == str(shape) else f"{named} = {shape}"

    def form(self, step: Step) -> Text:
        """Its shape, or its value where that is no array."""
        value, kind = step.value, kind_of(step.value)
        if kind.shape:
            shape = self.shape(kind.shape if step.numbers is None else step.numbers.shape)
            return Message("a list of shape {shape}", shape=shape) if kind.type == "list" else shape
        if step.numbers is not None and step.numbers.size == 1:
            return ONE_NUMBER if self.trace.has_data(step) else repr(round(step.numbers.item(), 4))
        if isinstance(value, tuple) and all(isinstance(n, int) for n in value):
            return self.shape(tuple(value))
        if isinstance(value, (slice, range)) and kind_of(value.stop).type in ("int", "float"):
            return Message(
                "{start} up to {stop}", start=str(value.start or 0), stop=str(value.stop)
            )
        if isinstance(value, tuple):
            return Message("a tuple of {count} things", count=len(value))
        if value is None or kind.type == "int":
            return str(value)
        return Message("a {kind}", kind=type(value).__name__)

    def content(self, step: Step) -> Text:
        """Which numbers of attention it holds. Empty if they are unknown."""
        if not (self.trace.table.is_telling and (reading := self.trace.reading(step))):
            return ""
        first, name = reading.quantities[0], Joined([one.name for one in reading.quantities], AND)
        index, p = reading.origins[reading.origins[..., 0] >= 0], self.trace.table.problem
        columns = (index[:, 2] * p.d_k + index[:, 4]).tolist()
        if len(index) == 1 and first in (Q, K, V):
            return f"{first.name}[{index[0, 3]}][{columns[0]}]"
        low, high = min(columns), max(columns)
        if first.moved_in and 0 < high - low == len(set(columns)) - 1 < p.d_model - 1:
            return Message("columns {low} to {high} of {name}", low=low, high=high, name=name)
        return name

    def crash(self) -> Text:
        """The error, and the operands of the step that raised it. Empty if there was none."""
        error, step = self.trace.run.crash, self.trace.failure
        if not error:
            return ""
        said = "".join(traceback.format_exception_only(type(error), error)).split("\n")[0]
        said = re.split(r",? with (?:gufunc|remapped)", said)[0]  # NumPy's own workings
        said = textwrap.shorten(
            re.sub(r"^[\w.]+\._?(?=\w+:)", "", said), ERROR_WIDTH, placeholder="…"
        )
        shown = {
            self.quoted(one): self.form(one)
            for one in (self.trace.recording.operands(step) if step else [])
            if not callable(one.value)
            and kind_of(one.value).type != "module"
            and variable(one.node) != "self"
        }
        facts = [Message("{code} is {form}", code=code, form=form) for code, form in shown.items()]
        there = Message("There, {facts}.", facts=Joined(facts[:5], Message("; "))) if facts else ""
        return Joined([f"{said.rstrip('.')}.", there, advice(error)], " ")

    def symptom(self, step: Step) -> Text:
        """What is wrong with a step, from this run alone."""
        trace, code = self.trace, self.quoted(step)
        if plain := self.plain_slip(step.node):
            return plain
        if step.index < 0:
            return ""
        if step.is_broken:
            return Message("{code} gives NaN or infinity.", code=code)
        if step is trace.unusual:
            return Message(
                "the answer is right as long as {code} does not run, and wrong when it does.",
                code=code,
            )
        if step is trace.spoiler:
            return Message(
                "{code} overwrites some scores with a constant. Only a hidden score may change, "
                "and it must become -inf.",
                code=code,
            )
        if step is trace.reused:
            return Message(
                "{code} is made once and then overwritten, so each item of your list is this same "
                "one, with the last numbers in it.",
                code=code,
            )
        if step is trace.unknown and trace.applies_mask(step):
            return Message(
                "{code} should make the hidden scores -inf and leave the others as they are, but "
                "it does not.",
                code=code,
            )
        content, reading = self.content(step), trace.reading(step)
        lacks_bias = content and reading and reading.quantities[0] in [UNBIASED[x] for x in "QKV"]
        if step is trace.fault and lacks_bias:
            said = Message("{code} is {content}, and the bias is never added.")
        elif step is not trace.noticed and not trace.has_data(step) and trace.scramble:
            said = Message("with this {code}, {symptom}", symptom=self.symptom(trace.scramble))
        elif content and trace.is_scrambled(step):
            said = Message(
                "{code} is {form}. It holds {content}, but numbers of different tokens or heads "
                "are mixed up."
            )
        elif content and step is trace.fault is not trace.noticed:
            said = Message("{code} is {form}. It holds only some of {content}.")
        elif content:
            said = Message("{code} is {form}. It holds {content}.")
        elif given := self._given_to(step):
            said = Message(
                "{code} is given the right numbers ({given}), but computes wrong ones from them.",
                given=given,
            )
        else:
            said = Message("{code} is the first value with wrong numbers in it.")
        return said.filled(code=code, content=content, form=self.form(step))

    def plain_slip(self, node: ast.AST) -> Text:
        """The slip in this node's statement, if it is of a kind that needs no numbers to tell."""
        trace, statement = self.trace, self.trace.code.statement(node)
        call, last, dropped = trace.empty_call, trace.forgotten_return, trace.discarded
        if last and trace.code.statement(last.node) is statement:
            said = Message("`{name}` ends here without `return`, so its caller gets None.")
            return said.filled(name=getattr(trace.code.function(last.node), "name", ""))
        if call and trace.code.statement(call.node) is statement:
            said = Message("{code} returns None, and that is then used in place of numbers.")
            return said.filled(code=self.quoted(call))
        if dropped and trace.code.statement(dropped.node) is statement:
            said = Message(
                "the result of {code} is thrown away: it makes a new value, and changes no old one."
            )
            called = getattr(getattr(dropped.node, "func", None), "attr", "")
            return said.filled(code=f"`{called}`" if called else self.quoted(dropped))
        return ""

    def _given_to(self, step: Step) -> Text:
        contents = list(map(self.content, self.trace.recording.operands(step)))
        return Joined([one for i, one in enumerate(contents) if one not in contents[:i]], AND)


def _named_sizes(p: Problem) -> dict[int, str]:
    """Names for the sizes that cannot be mistaken for one another."""
    B = len(p.batch())
    plain = {"T": p.T, "d_model": p.d_model, "h": p.h, "B": B}
    if p.h > 1:
        plain["d_k"] = p.d_k
    if p.key_count != p.T:
        plain["T_keys"] = p.key_count
    products = {"h·T": p.h * p.T, "T·d_k": p.T * p.d_k, "3·d_model": 3 * p.d_model}
    products.update({"B·h": B * p.h, "B·T": B * p.T})
    counts = Counter(plain.values())
    named = {size: name for name, size in products.items() if size not in counts}
    return named | {size: name for name, size in plain.items() if counts[size] == 1 and size > 1}


# ---- The same expression before and after a repair. That tells what is needed, but not how.

# What NumPy does that surprises people: the code, its operand's least number of axes, the fact.
SURPRISES = [
    (r"^\[\[.*\] ?\* ?\S+$", 0, Message("`[row] * n` holds one row n times, and not n rows.")),
    (r"\.T$", 3, Message(".T reverses all the axes.")),
    (r"\bdot\(", 3, Message("On stacks of matrices, dot pairs each matrix with every other.")),
    (
        r"\.transpose\(0, ?1\)$",
        2,
        Message("NumPy's transpose takes the new order of all the axes."),
    ),
    (r"\b(?:sum|max)\((?!.*keepdim)[^()]*\d\)$", 2, Message("A sum or a maximum drops its axis.")),
]


class Contrast:
    def __init__(self, before: Trace, after: Trace, edit: Edit) -> None:
        self.before, self.after, self.edit = before, after, edit
        self.old, self.new = Narrator(before), Narrator(after)
        self.pairs = list(self._pairs())
        # An axis or an index alone would give the repair away, so data is preferred to sizes.
        self.of_data = [pair for pair in self.pairs if after.has_data(pair[1])]

    def _pairs(self) -> Iterator[tuple[Step, Step]]:
        """From the edited node outwards, the first evaluation of each that the edit changes."""
        old, new = self.before, self.after
        spans = {node: new.code.span(node) for node in new.recording.samples}
        for node in old.code.outwards(self.edit.node):
            if olds := [s for s in (*old.steps, *old.recording.unended) if s.node is node]:
                start, end = self.edit.moved(*old.code.span(node))
                inside = {n: b - a for n, (a, b) in spans.items() if start <= a and b <= end}
                twin = max(inside, key=inside.__getitem__, default=None)
                news = [step for step in new.steps if step.node is twin]
                yield from [pair for pair in zip(olds, news) if not _alike(*pair)][:1]
            if isinstance(node, ast.stmt):
                return

    def stages(self) -> list[Stage]:
        """Those that the mended line takes part in, the edit's own first."""
        stages = self.after.stages_at(self.before.code.statement(self.edit.node).lineno)
        for _, new in [pair for pair in self.of_data if not variable(pair[1].node)][:1]:
            reading, own = self.after.reading(new), self.after.stage_of(new)
            is_computed = reading and reading.quantities[0].made_in != "unknown"
            if reading and is_computed and new not in self.after.made and self._only_moves(new):
                own = _moved_in(reading) or own
            # To transpose K is part of the product.
            stages.insert(0, "scores" if own == "split" and "scores" in stages else own)
        for old, new in self.of_data[:1]:
            if old is self.before.unknown and variable(new.node):  # the edit takes a step away
                stages.insert(0, self.before.stage_of(old))
        return [stage for stage in stages if stage != "unknown"] or self._stages_of_use()

    def _stages_of_use(self) -> list[Stage]:
        """For an edit of a size or a mask: those of the first data that it changes."""
        old = {step.identity for step in self.before.steps}
        for step in self.after.steps:
            if self.after.has_data(step) and step.identity not in old:
                reading = None if step in self.after.made else self.after.reading(step)
                moved_in = reading and _moved_in(reading)
                line = self.after.code.statement(step.node).lineno
                own = moved_in or self.after.stage_of(step)
                return [own, *self.after.stages_at(line), "unknown"]
        return []

    def is_a_step_on(self) -> bool:
        """Whether a quantity that was missing is now made, and the next fault lies beyond it."""
        before, after = self.before, self.after
        gained = [one for one in MILESTONES if one in after.reached and one not in before.reached]
        only_avoids_crash = before.run.crash and self.edit.removes
        if only_avoids_crash or (after.run.crash and not before.run.crash):
            return False
        if not gained or (self.edit.adds_within(before.code) and not gained[1:]):
            return False
        stage = after.stage_of(after.noticed) if after.noticed else "unknown"
        if gained[0] in (Q, K, V):  # a wider slice makes them too, but loses the heads
            return bool(self.of_data) or stage != "split"
        return STAGES.index(stage) > STAGES.index(gained[0].made_in)

    def _only_moves(self, step: Step) -> bool:
        """Its numbers were there before the edit too, so the edit is about their places."""
        return self.after.held[step] <= self.before.data

    def told(self) -> tuple[ast.AST, Text]:
        """The node to point at, and what to say of it."""
        if plain := self.old.plain_slip(self.edit.node):
            return self.edit.node, plain
        if self.edit.said:
            return self.edit.node, self.edit.said
        for old, new in self.of_data or self.pairs[::-1]:
            if difference := self._difference(old, new):
                said = lines(difference.filled(code=self.old.quoted(old)), self._surprise(old))
                return self.edit.node if "\n" in self.before.code.of(old.node) else old.node, said
        node = self.edit.node
        if isinstance(node, ast.stmt) and not self.edit.changes[0].text.strip():
            return node, Message("this line should not be there: the answer is right without it.")
        step = self.before.recording.samples.get(node) or Step(node, None, 0)
        wrong = Message("{code} gives the next step the wrong value.", code=self.old.quoted(step))
        return node, lines(wrong, self._surprise(step))

    def _difference(self, old: Step, new: Step) -> Message | None:
        needed, wanted = self.new.form(new), self.new.content(new)
        if old.index < 0 and wanted:
            return Message(
                "{code} should be {needed}, and hold {wanted}.", needed=needed, wanted=wanted
            )
        if old.index < 0:
            return Message("{code} should be {needed}.", needed=needed)
        form, content = self.old.form(old), self.old.content(old)
        if content and wanted and content != wanted:
            said = Message("{code} holds {content}; it should hold {wanted}.")
        elif form != needed and needed is not ONE_NUMBER:
            said = Message("{code} is {form}; it should be {needed}.")
        elif not wanted:
            return None if self.after.has_data(new) else _first_difference(old, new)
        elif hides(new.numbers, self.after.table.problem) and (
            first := _first_difference(old, new)
        ):
            return first
        elif not content and old.is_broken:
            said = Message("{code} should hold {wanted}, but has NaN or infinity.")
        elif not content:
            said = Message("{code} should hold {wanted}, but its values are wrong.")
        elif self.before.held[old] == self.after.held[new]:
            said = Message("{code} holds {wanted}, but in the wrong places.")
        else:
            said = Message("{code} takes the wrong entries of {wanted}.")
        return said.filled(form=form, content=content, needed=needed, wanted=wanted)

    def _surprise(self, step: Step) -> Text:
        kinds = [kind_of(one.value) for one in self.before.recording.operands(step)]
        axes = max((len(kind.shape) for kind in kinds if kind.type == "array"), default=0)
        text = self.before.code.of(step.node)
        if re.search(r"\.(?:reshape|view)\([^()]*\)$", text) and self.before.is_scrambled(step):
            return Message("A reshape keeps the numbers in the order that they were in.")
        facts = (fact for code, least, fact in SURPRISES if re.search(code, text) and axes >= least)
        return next(facts, "")


def _moved_in(reading: Reading) -> Stage | None:
    """The stage of a step that only takes, moves or hides numbers."""
    quantity, shape = reading.quantities[0], reading.origins.shape[:-1]
    if quantity in (SCORES, BARE_SCORES):  # unless it takes each row's maximum
        p = reading.problem
        is_whole = sorted(shape[-2:]) == sorted([p.T, p.key_count])
        return "scores" if is_whole or (p.calls() and shape[-1:] > (1,)) else None
    is_input_layer = quantity.made_in == "unknown" and quantity.used_in == "projection"
    return "split" if is_input_layer and quantity is not X else quantity.moved_in


def _first_difference(old: Step, new: Step) -> Message | None:
    """Of two masks, tables or masked scores."""
    if old.numbers is None or new.numbers is None or old.numbers.shape != new.numbers.shape:
        return None
    hidden_in_one = (old.numbers > HIDDEN) != (new.numbers > HIDDEN)
    differs = hidden_in_one if hidden_in_one.any() else old.numbers != new.numbers
    at = tuple(np.argwhere(differs)[0].tolist())
    got, wanted = (
        bool(number) if old.is_bool else f"{number + 0.0:.4g}"
        for number in (old.numbers[at], new.numbers[at])
    )
    said = Message("{code} has {got} at {place}, where it should have {wanted}.")
    return said.filled(got=got, wanted=wanted, place=list(at))


def _alike(one: Step, other: Step) -> bool:
    if one.index < 0 or kind_of(one.value) != kind_of(other.value):
        return False
    if one.numbers is None or other.numbers is None:
        return not isinstance(one.value, (int, slice, range)) or str(one.value) == str(other.value)
    return bool(np.array_equal(one.numbers, other.numbers))


# ---- How far a program is right, and what an unfinished one should do next

NEXT = {
    **dict.fromkeys((Q, K, V), Message("compute Q = {Q}, and likewise K and V")),
    SCORES: Message("compute each head's scores, Q Kᵀ / √d_k"),
    WEIGHTS: Message("turn each row of scores into weights, with a softmax"),
    H: Message("multiply each head's weights by its V"),
    O: Message("compute {O}, and return it"),
}


def right_so_far(
    trace: Trace, stage: Stage | None, line: int | None
) -> list[tuple[Text, list[int]]]:
    """The quantities before a stage, with the lines that made them. None stands for the end."""
    if stage in ("precision", "state", "unknown") or not trace.table.is_telling:
        return []
    earlier = STAGES[: STAGES.index(stage)] if stage else STAGES
    groups: dict[Stage, dict[Quantity, int]] = defaultdict(dict)
    for quantity in MILESTONES:
        if (step := trace.reached.get(quantity)) and quantity.made_in in earlier:
            made_at = trace.code.statement(trace.telling_step(step).node).lineno
            if made_at != line:
                groups[quantity.made_in][quantity] = made_at
    return [(Joined(one.name for one in made), sorted(made.values())) for made in groups.values()]


def next_step(trace: Trace, is_projected: bool) -> tuple[Stage, Message]:
    """What to do next, after the last quantity that it has."""
    passed = [i + 1 for i, one in enumerate(MILESTONES) if i >= 3 and one in trace.reached]
    start = max(passed, default=3 if is_projected else 0)
    todo = [one for one in MILESTONES[start:] if one not in trace.reached]
    first, has_heads = next(filter(trace.table.count, todo), None), trace.table.problem.h > 1
    if first is SCORES and PRODUCTS in trace.reached:
        return "scores", Message("divide Q Kᵀ by √d_k")
    if first is O and UNBIASED["O"] in trace.reached:
        return "output", Message("add {b_O}")
    if first is SCORES and has_heads and not _has_axis(trace, Q, "k"):
        return "split", Message("give each head its own d_k = d_model // h columns of Q, K and V")
    is_after_heads = first in (O, None) and O not in trace.reached
    if is_after_heads and has_heads and not _has_axis(trace, H, "hk"):
        return "merge", Message("put the heads side by side, as H of shape (T, d_model)")
    return (first.made_in, NEXT[first]) if first else ("shape", Message("return the answer"))


def _has_axis(trace: Trace, quantity: Quantity, letters: str) -> bool:
    readings = filter(None, map(trace.reading, trace.last_steps))
    return any(
        quantity in one.quantities and letters in one.axes and not one.is_scrambled
        for one in readings
    )
