"""The finding that a trace gives alone, before any edit is tried."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from ...arrays import MISSPELT
from ...attention.backward import Backward
from ...attention.forward import Stage
from ...attention.problem import Feature, Problem
from ...calling.form import Form
from ...messages import Message, Text
from ...recording.code import Code, is_target, stored_names, variable
from ...recording.recorder import Step
from ...source.names import Role, is_named, role
from ...source.text import Excerpt, Source
from ...variants import VARIANTS
from ...variants.cache import POSITIONS_NAME
from ...variants.rope import Rope
from ..finding import Basis, Finding, Traced
from .blame import blamed
from .elsewhere import Suspect, may_lie_elsewhere
from .fingerprints import (
    SCORES,
    WEIGHTS,
    Fingerprints,
    H,
    O,
    hides,
)
from .flow import Flow
from .milestones import next_step, right_so_far
from .narration import Narrator, line_numbers
from .rotation import mistake_in_rotation
from .trace import Trace


@dataclass(frozen=True)
class Locator:
    trace: Trace
    source: Source  # as the user wrote it; the traced text may have edits
    form: Form
    is_ordinary: bool = False  # the traced problem's numbers are

    def finding(self) -> Finding:
        if self.gives_nothing or self._gives_a_stage:
            return self._unfinished()
        found = self._fault()
        if found.excerpt:
            return found
        if name := self._undefined_name():
            return self.at(found.stages, name)
        return found if found.sentences else self._in_the_rotation() or found

    def _in_the_rotation(self) -> Finding | None:
        """No line is to blame, but the first wrong numbers come from Q or K and a table."""
        trace, step = self.trace, self.trace.unknown
        is_at_a_table = step and not trace.scramble and trace.multiplies_by_a_table()
        if not (step and is_at_a_table and trace.has_a_wrong_turn):
            return None
        sentence = Message(
            "Q and K are right until {line} turns them. Look at that rotation, its tables and its "
            "positions."
        )
        line = line_numbers([trace.code.line_of(step.node)], self.source)
        return self.at(["scores"], None, sentence.filled(line=line))

    def without_numbers(self, misfit: str) -> Finding:
        """For code on weights of its own: a layer of the wrong size, or else the crash."""
        for node in self.trace.code.nodes:
            if misfit and isinstance(node, ast.Assign) and f"self.{misfit}" in stored_names(node):
                sentence = Message("`self.{name}` has the wrong size: each head needs d_k outputs.")
                return self.at(["projection"], node.value, sentence.filled(name=misfit))
        return self._at_a_missing_name()

    def _at_a_missing_name(self) -> Finding:
        """The crash, with its place if it cannot have been caused elsewhere."""
        failure, crash = self.trace.failure, self.trace.crash
        if not (failure and crash):
            return self.at([], None)
        if cause := self._plain_crash():
            return cause
        operands = self.trace.recorder.operands(failure)
        if crash.missing_attribute and operands and inspect.isbuiltin(operands[0].value):
            sentence = Message("this method is never called: its brackets are missing.")
            return self.at([], self.trace.origin(operands[0]).node, sentence)
        is_on_a_number = any(part.kind.is_scalar for part in operands)  # it may be the wrong one
        is_misspelt = crash.missing_name or (crash.missing_attribute and not is_on_a_number)
        return self.at([], failure.node if is_misspelt or self._has_only_ours(failure) else None)

    def _has_only_ours(self, step: Step) -> bool:
        """Whether all that it works on is numbers that the judge gave to the constructor."""
        trace = self.trace
        named = (part for part in trace.recorder.parts(step) if variable(part.node))
        read = [part for part in named if part.kind.is_numbers or part.kind.is_scalar]
        is_outermost = trace.code.is_in_constructor(step.node) and not trace.calls(step)
        stored = {variable(node) for node in trace.code.nodes if is_target(node)}
        return is_outermost and bool(read) and stored.isdisjoint(variable(p.node) for p in read)

    def at(
        self,
        stages: Sequence[Stage],
        node: ast.AST | None,
        *sentences: Text,
        basis: Basis = Basis.TRACE,
        tells_crash: bool = True,
    ) -> Finding:
        """A finding that points at this node, with all else that the trace shows."""
        trace, stages = self.trace, stages or ["unknown"]
        crash = self._crash(node) if tells_crash else ""
        has_scores = SCORES in trace.reached
        step = trace.recorder.samples.get(node) if node else None
        if step and step.is_a_mask and trace.is_masked:  # so the scores are not at fault
            stages, has_scores = ["scores", *stages], True
        is_unturned = trace.problem.has(Rope) and not trace.is_turned
        is_unturned |= trace.has_unmeasured_rotation
        if trace.problem.has(Backward) and node and trace.code.line_of(node) not in trace.usual:
            stages = ["backward"] if trace.usual else stages  # for a line that only it runs
        facts = trace.run.printed, bool(crash), bool(trace.usual), has_scores, is_unturned
        line = trace.code.line_of(node) if node else None
        return Finding(
            stages,
            [sentence for sentence in (*sentences, crash) if sentence],
            basis=max(basis, Basis.CRASH) if crash else basis,
            excerpt=excerpt_of(node, trace.code, self.source) if node else None,
            right_so_far=right_so_far(trace, self.source, stages[0], line),
            traced=Traced(trace.problem, self.is_ordinary, *facts, self.form.always),
        )

    def _crash(self, node: ast.AST | None) -> Text:
        error, crash_line = Narrator(self.trace).crash(), self.trace.run.crash_line
        if not error:
            return ""
        if crash_line is None or crash_line == getattr(node, "lineno", None):
            return Message("it crashes with {error}", error=error)
        sentence = Message("{line} crashes with {error}")
        if node:
            sentence = Message("{line} then crashes with {error}")
        return sentence.filled(line=line_numbers([crash_line], self.source), error=error)

    # ---- A feature that only needs its flag

    def unasked_feature(self) -> tuple[Feature, Finding] | None:
        """One that it applies, though the user has not asked for it; and where it does so."""
        trace = self.trace
        if trace.usual or trace.is_masked or WEIGHTS in trace.reached:
            return None
        unasked = (variant for variant in VARIANTS if variant.name not in self.form.coverage)
        for variant in unasked:
            if variant.built_in and (step := self._applies(trace.problem.adding(variant.built_in))):
                node, advice = trace.call_site(step).node, variant.unasked_advice
                return variant.built_in, self.at(["scores"], node, advice, basis=Basis.PLAIN_FACT)
        return None

    def _applies(self, featured: Problem) -> Step | None:
        trace = self.trace
        if SCORES in trace.reached:
            for step in trace.steps:
                if hides(step.numbers, featured) and trace.has_data(step):
                    return step
        reached = Flow(trace.recorder, trace.run, Fingerprints(featured)).reached
        return reached.get(WEIGHTS) or reached.get(H)

    # ---- Unfinished code

    @property
    def gives_nothing(self) -> bool:
        run = self.trace.run
        if self.trace.empty_call:  # it is finished, but a helper gives nothing
            return False
        if self.trace.crash:
            return self.trace.crash.is_stub
        is_silent = isinstance(run.result, str) and not run.result
        return run.result is None or run.result is ... or is_silent

    @property
    def _gives_a_stage(self) -> bool:
        """Whether it returns zeros, or what it has so far, and nothing in it has gone wrong."""
        trace = self.trace
        if trace.run.crash or blamed(trace) or trace.run.outcome.broke_down or trace.usual:
            return False
        return trace.table.is_unambiguous and trace.table.count(O) > 0 and O not in trace.reached

    def _unfinished(self) -> Finding:
        trace, is_projected = self.trace, self.form.is_projected
        stage, todo = next_step(trace, is_projected)
        fault = next(filter(trace.is_scrambled, trace.last_steps), None) or trace.unknown
        # Within the softmax, unknown numbers may yet turn into the right weights.
        if fault and trace.stage_of(fault) == stage != "softmax":
            sentences = Narrator(trace).symptom(fault), Message("It is also unfinished.")
            found = self.at([stage], fault.node, *sentences, tells_crash=False)
        else:
            sentence = Message("it computes nothing yet. To begin: {todo}.", todo=todo)
            if trace.made or (is_projected and stage != "split"):
                sentence = Message("it is unfinished. Next: {todo}.", todo=todo)
            found = self.at([stage], None, sentence, tells_crash=False)
            found = replace(found, right_so_far=right_so_far(trace, self.source, None, None))
        return replace(found, basis=Basis.PLAIN_FACT, is_unfinished=True)

    # ---- A fault

    def _fault(self) -> Finding:
        trace, fault, noticed = self.trace, blamed(self.trace), self.trace.noticed
        if fault and trace.empty_call and not trace.unknown:
            return self.at([trace.stage_of(fault)], fault.node, Narrator(trace).symptom(fault))
        if plain := self.plain_fault():
            return plain
        if cause := self._plain_crash():
            return cause
        if trace.late_mask:
            sentence = Message("it hides keys after the softmax has given them weight.")
            return self.at(["scores"], trace.late_mask.node, sentence)
        if triangle := self.misplaced_triangle():
            return triangle
        if trace.has_unmeasured_rotation:
            return self._at_a_missing_name()
        if trace.problem.has(Rope) and (mistaken := mistake_in_rotation(trace)):
            node = mistaken.step.node
            return self.at(["scores"], node, mistaken.sentence, basis=Basis.PLAIN_FACT)
        if not (fault and noticed and self._can_be_trusted(noticed)):
            return self.at([], self._test_that_crashed())
        if trace.problem.calls() and trace.usual and trace.stage_of(noticed) == "softmax":
            return self.at(["scores", "unknown"], None)  # it is given too few keys, or too many
        stages = self._stages(fault, noticed)
        if table := self._spoilt_table(fault):
            return self._at_table(table, fault)
        if may_lie_elsewhere(Suspect(trace, fault, stages, self.form)):
            return self.at(self._with_mask(stages, fault, noticed), None)
        return self.at(
            self._with_mask(stages, fault, noticed), fault.node, Narrator(trace).symptom(fault)
        )

    def _plain_crash(self) -> Finding | None:
        """At a call with the wrong parameters, or where a size or the scores were made wrongly."""
        trace, failure, crash = self.trace, self.trace.failure, self.trace.crash
        if not (failure and crash):
            return None
        if not isinstance(crash.error, TypeError):
            return self._scores_without_a_product(failure)
        if crash.misfits(failure.node):
            return self.at([], failure.node, basis=Basis.PLAIN_FACT)
        given = (part for part in trace.recorder.operands(failure) if type(part.value) is float)
        for origin in (trace.origin(part) for part in given if part.value.is_integer()):
            is_a_quotient = isinstance(getattr(origin.node, "op", None), ast.Div)
            if is_a_quotient and all(type(n.value) is int for n in trace.recorder.operands(origin)):
                sentence = Message("`/` gives a float, but a size must be an int.")
                return self.at(["shape"], origin.node, sentence, basis=Basis.PLAIN_FACT)
        return None

    def _scores_without_a_product(self, failure: Step) -> Finding | None:
        """Where an operand that is named as the scores was made of one head's array alone."""
        trace = self.trace
        for operand in filter(trace.is_a_head_named_as_scores, trace.recorder.operands(failure)):
            name = variable(operand.node)
            if not (made := trace.assignment_of(operand)):
                continue
            read = [part for part in trace.recorder.parts(made) if variable(part.node)]
            arrays = {variable(part.node) for part in read if part.kind.is_array}
            if len(arrays) == 1 and name not in arrays:
                sentence = Message("`{name}` is no product of the queries and the keys.", name=name)
                return self.at(["scores"], vars(made.node)["value"], sentence)
        return None

    def misplaced_triangle(self) -> Finding | None:
        if not (call := self.trace.top_left_triangle):
            return None
        sentence = Message(
            "`is_causal` starts its triangle at the first key, so a new token misses the "
            "cache. Pass a mask that is shifted by the cache's length."
        )
        return self.at(["scores"], call.node, sentence)

    def _at_table(self, table: Step, use: Step) -> Finding:
        """It points at a mask that one line makes. Any other table may be spoilt further back."""
        trace = self.trace
        is_one_line = not (trace.given_table(table) or variable(table.node))
        if not (is_one_line and (table.is_bool or use is trace.overwriter)):
            return self.at(["scores"], None)
        sentence = Message("{code} is made here, and gives the wrong result where {line} uses it.")
        line = line_numbers([trace.code.line_of(use.node)], self.source)
        sentence = sentence.filled(code=Narrator(trace).quoted(table), line=line)
        return self.at(["scores"], table.node, sentence)

    def _spoilt_table(self, fault: Step) -> Step | None:
        """The mask or table that a right line may only be using. One that hides rightly is none."""
        trace = self.trace
        if fault is trace.failure or trace.has_a_wrong_turn:
            return None
        if not (table := trace.given_table(fault)):
            return None
        visible = trace.problem.visible()
        if visible is None or fault.numbers is None:
            return table
        if fault is trace.overwriter and fault.numbers.shape[-2:] == visible.shape:
            is_kept = np.isin(fault.numbers, list(trace.data)).reshape(-1, *visible.shape)
            wanted = [np.asarray(p.visible()) for p in trace.problem.batch()]
            by_sequence = np.repeat(wanted, max(len(is_kept) // len(wanted), 1), axis=0)
            is_right = any(
                np.array_equal(is_kept, w)
                for w in (
                    by_sequence,
                    np.resize(wanted, is_kept.shape),
                    np.resize(visible, is_kept.shape),
                )
            )
            return None if is_right else table
        return table

    def plain_fault(self) -> Finding | None:
        """One that the text shows, with no numbers."""
        if not (idle := self.trace.idle):
            return self._unread_parameter()
        sentence = Message("this line changes nothing, so a step is missing from it.")
        return self.at(["unknown"], idle.node, sentence)

    def _unread_parameter(self) -> Finding | None:
        """A parameter for one of the failing problem's features, which nothing reads."""
        asked, nodes = {*self.trace.problem.features} - {*self.form.always}, self.trace.code.nodes
        covering = (found for found in self.form.coverage.values() if asked & {*found.features})
        names = {name for found in covering for name in found.parameters}
        # Beside a cache, whose length tells them too, positions may rightly go unread.
        names = {name for name in names if not is_named(name, POSITIONS_NAME)} or names
        given = (node for node in nodes if isinstance(node, ast.arg) and node.arg in names)
        return next(filter(None, map(self._unread, given)), None) if self.trace.usual else None

    def _unread(self, parameter: ast.arg) -> Finding | None:
        """For one whose function ran, and at most asks whether it is None."""
        trace, name = self.trace, parameter.arg
        function = trace.code.function(parameter)
        if not function or function not in map(trace.function, trace.last_steps):
            return None
        reads = [node for node in ast.walk(function) if variable(node) == name]
        if not reads:
            sentence = Message("`{name}` is never read, so it cannot change the answer.", name=name)
            return self.at(["scores", "unknown"], parameter, sentence)
        branch = trace.code.statement(reads[0])
        is_a_test = isinstance(branch, ast.If) and ast.unparse(branch.test) == f"{name} is not None"
        if len(reads) > 1 or not is_a_test or len(body := vars(branch)["body"]) > 1:
            return None
        sentence = Message("this runs when there is a `{name}`, but does not use it.", name=name)
        return self.at(["scores", "unknown"], body[0], sentence)

    def _can_be_trusted(self, noticed: Step) -> bool:
        """Whether the fault shows without the table, or the table knows all right numbers."""
        trace = self.trace
        is_traceable = all(feature.is_traceable for feature in trace.problem.features)
        return (is_traceable and trace.table.is_unambiguous) or noticed in (
            trace.failure,
            trace.unusual,
        )

    def _undefined_name(self) -> ast.AST | None:
        """Its use on the crash's line, unless an assignment may have misspelt it."""
        run, nodes = self.trace.run, self.trace.code.nodes
        name = self.trace.crash.missing_name if self.trace.crash else ""
        stored = {variable(node) for node in nodes if is_target(node)} - {name}
        if not name or get_close_matches(name, stored, cutoff=MISSPELT):
            return None
        uses = (node for node in nodes if variable(node) == name)
        return next(
            (node for node in uses if self.trace.code.line_of(node) == run.crash_line), None
        )

    def _test_that_crashed(self) -> ast.AST | None:
        """The head of a block on the crash's line, as in `if mask:`, or a wrong `assert`."""
        for node in self.trace.code.nodes:
            is_a_test = isinstance(node, (ast.If, ast.For, ast.While)) or self._tests_sizes(node)
            if is_a_test and vars(node)["lineno"] == self.trace.run.crash_line:
                return node.iter if isinstance(node, ast.For) else vars(node)["test"]
        return None

    def _tests_sizes(self, node: ast.AST) -> bool:
        """Whether it asserts something of the judge's own sizes alone, which are right."""
        code, function = self.trace.code, self.trace.code.function(node)
        if not (isinstance(node, ast.Assert) and function and code.is_in_constructor(node)):
            return False
        read = set(map(variable, ast.walk(node.test))) - {""}
        stored = {variable(part) for part in ast.walk(function) if is_target(part)}
        return read.isdisjoint(stored) and set(map(role, read)) == {Role.WIDTH, Role.HEADS}

    def _stages(self, fault: Step, noticed: Step) -> list[Stage]:
        stages = [self.trace.stage_of(noticed)]
        contents = None if fault is noticed else self.trace.contents(fault)
        if contents and contents.quantities in ([H], [SCORES]):  # it holds too few of them
            stages.insert(0, contents.quantities[0].moved_in or "scores")
        return stages

    def _with_mask(self, stages: list[Stage], fault: Step, noticed: Step) -> list[Stage]:
        """The stages, widened where the fault lies in a feature's own line."""
        trace = self.trace
        if trace.usual and not trace.is_usual(noticed):  # what it is given says little of its aim
            stages = [*stages, "unknown"]
        is_masking = fault is trace.overwriter or trace.applies_mask(fault)
        if is_masking or (noticed is trace.unusual and trace.is_masked):
            stages = ["scores", *stages]
        return stages


def excerpt_of(node: ast.AST, code: Code, source: Source) -> Excerpt:
    """The node in the user's own text. The traced one may have edits."""
    start, end = code.span(node)
    line = code.line_at(start)
    traced, own = code.lines[line - 1], source.lines[line - 1]
    columns = (
        code.column_at(start),
        code.column_at(end) if code.line_at(end) == line else len(traced),
    )
    if traced != own:  # an earlier edit has changed the line
        part = traced[slice(*columns)]
        columns = (own.find(part), own.find(part) + len(part)) if part in own else (0, 0)
    return Excerpt(source.place(line), own, columns)
