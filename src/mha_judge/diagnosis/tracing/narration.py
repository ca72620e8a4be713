"""What a trace shows, for a reader: in the user's own names, and in sizes such as T and d_k."""

from __future__ import annotations

import ast
import re
import textwrap
import traceback
from collections import Counter
from collections.abc import Sequence

from ...attention.problem import Problem
from ...messages import Joined, Message, Text
from ...recording.code import variable
from ...recording.kinds import kind_of
from ...recording.recorder import Step
from ...run.crashes import advice
from ...source.text import Source
from .blame import blamed
from .fingerprints import AXES, UNBIASED, K, Q, V
from .trace import Trace

CODE_WIDTH, ERROR_WIDTH, MOST_OPERANDS = 48, 120, 5  # so that a sentence fits in two lines
ONE_NUMBER, AND = Message("a single number"), Message(" and ")


class Narrator:
    """The values of one run."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.sizes = trace, _named_sizes(trace.problem)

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
        value, kind = step.value, step.kind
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
        if not (self.trace.table.is_unambiguous and (contents := self.trace.contents(step))):
            return ""
        first, name = contents.quantities[0], Joined([q.name for q in contents.quantities], AND)
        counts = contents.origins[..., 0] >= 0
        rows, columns = (
            contents.origins[counts][:, AXES.index("t")],
            contents.columns[counts].tolist(),
        )
        if len(columns) == 1 and first in (Q, K, V):
            return f"{first.name}[{rows[0]}][{columns[0]}]"
        low, high = min(columns), max(columns)
        is_a_run = high - low == len(set(columns)) - 1
        if first.moved_in and is_a_run and 0 < high - low < self.trace.problem.d_model - 1:
            return Message("columns {low} to {high} of {name}", low=low, high=high, name=name)
        return name

    def crash(self) -> Text:
        """The error, and the operands of the step that raised it. Empty if there was none."""
        error, step = self.trace.run.crash, self.trace.failure
        if not error:
            return ""
        operands = filter(_is_worth_showing, self.trace.recorder.operands(step) if step else [])
        shown = {self.quoted(operand): self.form(operand) for operand in operands}
        facts = [Message("{code} is {form}", code=code, form=form) for code, form in shown.items()]
        there = Message("There, {facts}.", facts=Joined(facts[:MOST_OPERANDS], Message("; ")))
        return Joined([_in_one_line(error), there if facts else "", advice(error)], " ")

    def symptom(self, step: Step) -> Text:
        """What is wrong with a step, from this run alone."""
        if plain := self.plain_slip(step.node):
            return plain
        if not step.has_ended:
            return ""
        content = self.content(step)
        sentence = self._what_it_does(step) or self._what_it_holds(step, content)
        return sentence.filled(code=self.quoted(step), content=content, form=self.form(step))

    def _what_it_does(self, step: Step) -> Message | None:
        trace = self.trace
        if step.is_broken:
            return Message("{code} gives NaN or infinity.")
        if step is trace.unusual:
            return Message(
                "the answer is right as long as {code} does not run, and wrong when it does."
            )
        if step is trace.overwriter:
            return Message(
                "{code} overwrites some scores with a constant. Only a hidden score may change, "
                "and it must become -inf."
            )
        if step is trace.reused:
            return Message(
                "{code} is made once and then overwritten, so each item of your list is this same "
                "one, with the last numbers in it."
            )
        if step is trace.unknown and trace.applies_mask(step):
            return Message(
                "{code} should make the hidden scores -inf and leave the others as they are, but "
                "it does not."
            )
        return None

    def _what_it_holds(self, step: Step, content: Text) -> Message:
        trace, contents = self.trace, self.trace.contents(step)
        is_blamed, is_noticed = step is blamed(trace), step is trace.noticed
        lacks_bias = contents and contents.quantities[0] in [UNBIASED[part] for part in "QKV"]
        if content and is_blamed and lacks_bias:
            return Message("{code} is {content}, and the bias is never added.")
        if trace.scramble and not (is_noticed or trace.has_data(step)):  # it is a shape
            return Message("with this {code}, {symptom}", symptom=self.symptom(trace.scramble))
        if not content:
            return self._wrong_numbers(step)
        if trace.is_scrambled(step):
            return Message(
                "{code} is {form}. It holds {content}, but numbers of different tokens or heads "
                "are mixed up."
            )
        if is_blamed and not is_noticed:
            return Message("{code} is {form}. It holds only some of {content}.")
        return Message("{code} is {form}. It holds {content}.")

    def _wrong_numbers(self, step: Step) -> Message:
        contents = list(map(self.content, self.trace.recorder.operands(step)))
        given = Joined([held for i, held in enumerate(contents) if held not in contents[:i]], AND)
        if not given:
            return Message("{code} is the first value with wrong numbers in it.")
        return Message(
            "{code} is given the right numbers ({given}), but computes wrong ones from them.",
            given=given,
        )

    def plain_slip(self, node: ast.AST) -> Text:
        """The slip in this node's statement, if it is of a kind that needs no numbers to tell."""
        trace, statement = self.trace, self.trace.code.statement(node)
        call, last, dropped = trace.empty_call, trace.forgotten_return, trace.discarded
        if last and trace.code.statement(last.node) is statement:
            sentence = Message("`{name}` ends here without `return`, so its caller gets None.")
            return sentence.filled(name=getattr(trace.function(last), "name", ""))
        if call and trace.code.statement(call.node) is statement:
            sentence = Message("{code} returns None, and that is then used in place of numbers.")
            return sentence.filled(code=self.quoted(call))
        if dropped and trace.code.statement(dropped.node) is statement:
            sentence = Message(
                "the result of {code} is thrown away: it makes a new value, and changes no old one."
            )
            called = getattr(getattr(dropped.node, "func", None), "attr", "")
            return sentence.filled(code=f"`{called}`" if called else self.quoted(dropped))
        return ""


def _is_worth_showing(operand: Step) -> bool:
    is_owner = operand.kind.type == "module" or variable(operand.node) == "self"
    is_literal = isinstance(getattr(operand.node, "operand", operand.node), ast.Constant)
    return not (is_owner or is_literal or callable(operand.value))


def _in_one_line(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(type(error), error)).split("\n")[0]
    text = re.split(r",? with (?:gufunc|remapped)", text)[0]  # NumPy's own workings
    text = re.sub(r"^[\w.]+\._?(?=\w+:)", "", text)  # the module of the error's class
    return textwrap.shorten(text, ERROR_WIDTH, placeholder="…").rstrip(".") + "."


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
    named |= {size: name for name, size in plain.items() if counts[size] == 1 and size > 1}
    least = p.T + 1 if p.calls() else 0  # with a cache, any smaller size may be a count of tokens
    return {size: name for size, name in named.items() if size >= least}


def line_numbers(numbers: Sequence[int], source: Source) -> Message:
    """Such as "lines 3 to 5", in the user's own numbering."""
    first, last = source.place(numbers[0]), source.place(numbers[-1])
    span = Message("lines {first} to {last}", first=first.line, last=last.line)
    if first == last or first.cell != last.cell:
        span = Message("line {first}", first=first.line)
    return (
        span if first.cell is None else Message("cell {cell}, {lines}", cell=first.cell, lines=span)
    )
