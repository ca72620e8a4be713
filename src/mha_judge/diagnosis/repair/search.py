"""Trying edits until one passes, or gets further. That proves where the fault is.

Each statement that ran gets a distance from the traced fault, and each small change that a person
might make to it gets a cost (candidates.py). The edits are tried, cheapest first, on the failing
problem, and one that passes is then held against the other problems.

With several mistakes no edit passes, but the one that mends the first makes more of the right
numbers (progress.py). The search looks a little further for a better one, and mending.py then
starts it again from there.

An edit may only make up for a slip elsewhere, so plainer ones on other lines get their turn too.
One that switches a feature off is never taken (safeguards.py).
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cache, cached_property
from heapq import heappop, heappush
from itertools import takewhile
from typing import NamedTuple

from ...arrays import TORCH
from ...attention.answer import Key, Tolerance, model_key
from ...attention.problem import Problem
from ...recording.code import stored_names, variable
from ...source.names import Role
from ..problems import ToTrace
from ..tracing.fingerprints import K, Q, V
from ..tracing.rerun import Rerunner, Run
from ..tracing.trace import Trace
from .candidates import Candidates
from .edit import Edit
from .editor import role_of
from .preview import Outlook, Preview
from .progress import ProgressMeter
from .ranking import WORD
from .readings import Readings
from .resizing import resizing_a_layer
from .safeguards import deletes_an_idle_layer, switches_off
from .special import keeping_a_discarded_mask, set_up

# Budgets are counts, so that a busy machine finds what a quiet one does.
MOST_EDITS = 4000  # in one search; the preview rules out most of them
TENSORS_PRICE, PREVIEW_PRICE = 3, 0.15  # in calls, each of which is a run of plain NumPy code
STEPS_PER_CALL = 4000  # a run of plain loops counts as a call for each this many of its steps
LOOK_ON = 80  # more calls, once an edit has helped: about the cheap edits of one more line
AT_SOURCE = 3 * LOOK_ON  # for the few lines that a suspect's sizes and tables come from
FOR_ONE_SLIP = 600  # half a second
# Progress, in quantities. Chance matches give less than the first; a bias alone gives a half.
NOISE, CLEARLY = 0.05, 0.45
BY_A_CRASH = 0.1  # of its gain counts, where an edit brings a crash, or only removes what crashed
WITHIN = 0.45  # of its gain counts, where the rest of an expression may spoil the new numbers again
ALL_OF_IT = 100.0  # for an edit that is right by another convention
UNTURNED = 0.1  # for one that is right without the rotation, which it may have dropped
PUT_OFF = 2  # more cost, where the outlook is poor: the cheap edits of all other lines come first
DEAREST_PLAIN_EDIT = 4  # a cost; see editor.py


class Score(NamedTuple):
    """How much an edit helps. Better compares as greater."""

    passed: int  # of the problems; 0 unless the traced one is among them
    gain: float  # in progress
    runs: bool  # it no longer crashes


class Scored(NamedTuple):
    edit: Edit
    score: Score


class Spared(NamedTuple):
    """The guesses that failed, and are not to be made again."""

    lines: tuple[int, ...] = ()  # no edit of these
    texts: tuple[str, ...] = ()  # these were right on a plain call, so their line may be the one


class Repair(NamedTuple):
    edit: Edit
    mends_problem: bool  # otherwise it only gets further, and another mistake waits
    changes_form: bool  # the way to call it must be worked out again
    rival: Edit | None = None  # one on another line that mends as much
    is_a_guess: bool = False  # it counts only if the text then passes, once it is judged anew


@dataclass(eq=False)
class Test:
    problem: Problem
    tolerance: Tolerance
    unedited: Run | None = None  # once it is needed

    @cached_property
    def key(self) -> Key:
        return model_key(self.problem, self.tolerance)


class Search:
    def __init__(
        self, rerunner: Rerunner, trace: Trace, others: ToTrace, tolerance: Tolerance, calls: float
    ) -> None:
        self.rerunner, self.trace, self.code = rerunner, trace, trace.code
        self.calls_left, self._price = calls, max(len(trace.steps) / STEPS_PER_CALL, 1)
        if any(step.kind.type == TORCH.kind for step in trace.last_steps):
            self._price *= TENSORS_PRICE * max(len(trace.problem.calls()), 1) ** 0.5
        is_featured = {*trace.problem.features} - {*others.ordinary.features}
        # A crash in the feature's own lines may hide a second fault, or how it is meant to be used.
        hides_more = trace.run.crash and trace.run.crash_line not in trace.usual
        self._has_one_fault = bool(is_featured and trace.passing and not hides_more)
        self._preview = Preview(rerunner.loaded, trace, trace.passing if is_featured else ())
        self._candidates, self._meter = Candidates(trace), ProgressMeter(rerunner, trace)
        self._readings = Readings(trace, trace.problem)
        self._tried: set[Edit] = set()
        self._spared_texts: tuple[str, ...] = ()
        self._rivals: dict[Edit, Edit] = {}
        self._failing = Test(trace.problem, tolerance)
        self._control, self._ordinary = (
            Test(others.control, tolerance),
            Test(others.ordinary, tolerance),
        )
        self._tests = [self._control, self._ordinary, *(Test(p, tolerance) for p in others.unusual)]
        self._is_broken = bool(trace.run.crash) or trace.has_unmeasured_rotation
        self._has_unset_weights = rerunner.loaded.binding.has_unset_weights

    def best(self, spared: Spared) -> Repair | None:
        self._spared_texts = spared.texts
        if edit := set_up(self.trace):
            return Repair(edit, mends_problem=False, changes_form=True)
        edits = [edit for edit in self._candidates.ranked() if self._line(edit) not in spared.lines]
        if edit := keeping_a_discarded_mask(self.trace, edits):
            return Repair(edit, mends_problem=False, changes_form=True)
        found = self._first_good(edits[:MOST_EDITS])
        is_mended = found and (found.score.passed or self._is_a_guess(found))
        may_resize = self._may_be_one_slip and not (is_mended or any(spared))
        control = self._control.problem
        if may_resize and (edit := resizing_a_layer(self.rerunner, self.trace, edits, control)):
            return Repair(edit.tidied(self.code), False, changes_form=True, is_a_guess=True)
        if not (found := found or self._one_that_passes(edits, 0, guesses=True)):
            return None
        if not (found.score.passed or self._is_a_guess(found)):
            found = self._better_at_the_source(found, edits[edits.index(found.edit) + 1 :])
        if not (self._passes_all(found.score) or self._is_a_guess(found)):
            rest = edits[:MOST_EDITS]
            if found.score.passed and not found.edit.drops_an_operation(self.code):
                # Only a plainer edit is worth a second search.
                rest = [edit for edit in rest if edit.keeps_its_length(self.code)]
            passed = found.score.passed
            found = self._one_that_passes(rest, passed, guesses=not passed) or found
        if self._is_a_guess(found):
            if found.edit.adds and found.score.gain == ALL_OF_IT:
                found = self._plainer(found, [e for e in edits if e not in self._tried]) or found
            return Repair(found.edit.tidied(self.code), False, changes_form=True, is_a_guess=True)
        while plainer := self._plainer(found, [edit for edit in edits if edit not in self._tried]):
            found = plainer
        if found.score.passed and found.edit.adds:  # it may only make up for a slip far back
            plain = [edit for edit in edits if not edit.adds and edit.cost < DEAREST_PLAIN_EDIT]
            found = self._one_that_passes(plain, found.score.passed - 1, guesses=False) or found
        found = self._against_rivals(found, edits)
        edit, mends_problem = found.edit.tidied(self.code), found.score.passed > 0
        # Code that crashed may not have shown all that it has built in, such as a causal mask.
        first_runs = self._is_broken and found.score.runs and not mends_problem
        changes_form = self._has_unset_weights or first_runs
        # Nor whether it takes a batch, where it crashed before it made anything of the tokens.
        has_projected = self.trace.reached.keys() >= {Q, K, V}
        changes_form |= bool(self.trace.run.crash) and not (mends_problem or has_projected)
        return Repair(edit, mends_problem, changes_form, self._rivals.get(found.edit))

    @property
    def _may_be_one_slip(self) -> bool:
        """Whether one edit could be shown to mend it: it has had none, and has our weights."""
        return self.code.text == self.rerunner.source.text and not self._has_unset_weights

    def _is_a_guess(self, found: Scored) -> bool:
        return self.trace.has_unmeasured_rotation or found.score.gain == ALL_OF_IT

    def _first_good(self, edits: list[Edit]) -> Scored | None:
        """The best edit of those up to the first that helps, and a little past it."""
        found: Scored | None = None
        to_beat = Score(0, 0.0, runs=not self._is_broken)
        reserve = 0 if self._has_one_fault else self.calls_left / 3  # for a second mistake
        stop_at = 0.0  # the search ends when no more calls than this are left
        waiting = [(edit.cost, place) for place, edit in enumerate(edits)]  # sorted, so a heap
        while waiting:
            cost, place = heappop(waiting)
            edit = edits[place]
            if self._passes_all(to_beat) or self.calls_left <= (0 if found else reserve):
                break
            if found and not self._is_worth_trying(edit, found, stop_at):
                continue
            if cost == edit.cost and self._preview.outlook(edit) is Outlook.POOR:
                self.calls_left -= PREVIEW_PRICE
                heappush(waiting, (cost + PUT_OFF, place))
                continue
            score = self._score(edit)
            # To pass only some problems, it may have undone what the guess brought out.
            yields_to_a_guess = to_beat.gain == ALL_OF_IT and not self._passes_all(score)
            if score > to_beat and not yields_to_a_guess and self._is_fair(edit, score):
                found, to_beat = Scored(edit, score), score
                stop_at = max(stop_at, self.calls_left - _patience(score))
        return found

    def _is_worth_trying(self, edit: Edit, found: Scored, stop_at: float) -> bool:
        if self._line(edit) != self._line(found.edit):
            return self.calls_left > stop_at
        # The place may be right, and the edit not. So its line gets more calls than the others.
        score = found.score
        is_doubtful = not score.passed and (score.gain < 1 or edit.node is found.edit.node)
        is_doubtful &= not 0 < score.gain < CLEARLY  # so slight a gain may be chance
        return is_doubtful or self.calls_left > stop_at - LOOK_ON / 2

    def _passes_all(self, score: Score) -> bool:
        return score.passed == 1 + len(self._tests)

    def _line(self, edit: Edit) -> int:
        return self.code.line_of(edit.node)

    # ---- How much an edit helps

    def _score(self, edit: Edit) -> Score:
        self.calls_left -= PREVIEW_PRICE
        self._tried.add(edit)
        if self._preview.outlook(edit) is Outlook.HOPELESS:
            return Score(0, -1.0, runs=False)
        self.calls_left -= self._price
        if self._has_one_fault or self.trace.has_unmeasured_rotation:  # only the answer counts
            run = self.rerunner.run(edit.applied(self.code), self._failing.problem)
            progress = self._meter.start
        else:
            run, progress = self._meter.run(edit)
        if score := self._score_of_an_answer(edit.applied(self.code), run):
            return score
        if self.trace.has_unmeasured_rotation:  # undoing a right rotation would count as progress
            gives_numbers = run.outcome.output is not None and not run.outcome.broke_down
            return Score(0, 0.0, runs=gives_numbers)
        brings_a_crash = run.crash and not self.trace.run.crash
        share = BY_A_CRASH if brings_a_crash else self._share_of_gain(edit)
        gain = round(share * (progress - self._meter.start), 2)
        return Score(0, 0.0 if 0 < gain < NOISE else gain, runs=self._runs(run))

    def _score_of_an_answer(self, text: str, run: Run) -> Score | None:
        """None unless it is right on the failing problem, by the judge's convention or another."""
        if not run.passes(self._failing.key):
            is_right_otherwise = self._readings.include(run.outcome.output)
            return Score(0, ALL_OF_IT, runs=True) if is_right_otherwise else None
        if self.trace.has_unmeasured_rotation:
            return Score(0, UNTURNED, runs=True)
        passed = self._passed(text)
        return Score(passed, 0.0, runs=passed > 0)

    def _runs(self, run: Run) -> bool:
        return run.outcome.output is not None if self._has_unset_weights else not run.crash

    def _share_of_gain(self, edit: Edit) -> float:
        if edit.removes and self.trace.run.crash:
            return BY_A_CRASH
        failure = self.trace.failure
        feeds_crash = failure and self.code.parents.get(edit.node) is failure.node
        return WITHIN if edit.adds_within(self.code) and not feeds_crash else 1.0

    def _run(self, text: str, test: Test) -> Run:
        self.calls_left -= self._price
        return self.rerunner.run(text, test.problem)

    def _unedited(self, test: Test) -> Run:
        test.unedited = test.unedited or self._run(self.code.text, test)
        return test.unedited

    def _passed(self, text: str) -> int:
        """The problems that it passes. 0 if it breaks one, or passed by a coincidence of sizes."""
        passed = 1
        for test in self._tests:
            run = self._run(text, test)
            crashes = run.crash and not run.outcome.broke_down  # an overflow is another mistake
            if run.passes(test.key):
                passed += 1
            elif (
                test is self._control
                or self._unedited(test).passes(test.key)
                or crashes
                and not self._unedited(test).crash
            ):
                return 0
        return passed

    def _brings_a_crash(self, text: str) -> bool:
        return any(self._run(text, t).crash and not self._unedited(t).crash for t in self._tests)

    def _is_fair(self, edit: Edit, score: Score) -> bool:
        if deletes_an_idle_layer(self.code, edit):
            return False
        if self._spared_texts and edit.tidied(self.code).applied(self.code) in self._spared_texts:
            return False
        if not score.passed and score.gain <= 0:
            if self._has_unset_weights:
                return self._may_be_judged_anew(edit)
            return self.trace.has_unmeasured_rotation and not edit.removes
        failure = self.trace.failure
        at_a_table = failure and self.trace.given_table(failure)
        may_be_needed = at_a_table or self.trace.has_unmeasured_rotation
        if edit.removes and self.trace.run.crash and may_be_needed:
            return False  # it would drop a mask or a rotation that only has the wrong size
        if score.gain == ALL_OF_IT and self._suits_only_these_sizes(edit):
            return False
        # As smaller scores would, to put an overflow off. A guess may rightly make it causal.
        if score.gain != ALL_OF_IT and self._breaks_the_ordinary(edit):
            return False
        # It adds to a line that ordinary problems take, while this one takes another.
        is_patch = edit.adds and self.trace.unusual and self._line(edit) in self.trace.usual
        problems = [test.problem for test in self._tests]
        return not (is_patch or switches_off(self.rerunner, self.trace, edit, problems))

    def _suits_only_these_sizes(self, edit: Edit) -> bool:
        """For a guess, as `split(3)` is right where a head has 6 columns."""
        control = self._control.problem
        if control.features != self.trace.problem.features:
            return False
        output = self._run(edit.applied(self.code), self._control).outcome.output
        return not Readings(self.trace, control).include(output)

    def _may_be_judged_anew(self, edit: Edit) -> bool:
        """For an edit that stops a crash, in a layer whose weights the judge could not set."""
        if self.code.is_in_constructor(edit.node):
            return not edit.drops_an_operation(self.code)
        failure = self.trace.failure
        operands = self.trace.recorder.operands(failure) if failure else []
        if any(TORCH.is_weight(part.value) for part in operands):
            return False  # no check would see other numbers being given to that weight
        # No check would miss a norm or a gate.
        drops = edit.removes or edit.leaves_unused or edit.drops_an_operation(self.code)
        return not (drops or edit.adds or self.rerunner.loaded.binding.misfit)

    def _breaks_the_ordinary(self, edit: Edit) -> bool:
        test = self._ordinary
        was_right = self._unedited(test).passes(test.key)
        return was_right and not self._run(edit.applied(self.code), test).passes(test.key)

    # ---- A plainer edit on another line

    def _better_at_the_source(self, found: Scored, rest: list[Edit]) -> Scored:
        """A better edit, where a size or a table is made. One slip is likelier than two."""
        givers = self._candidates.suspects.givers_of_the_fault()
        stop_at = self.calls_left - AT_SOURCE
        at_source = (edit for edit in rest if self.code.statement(edit.node) in givers)
        for edit in takewhile(lambda _: self.calls_left > stop_at, at_source):
            score = self._score(edit)
            if score > found.score and self._is_fair(edit, score):
                found = Scored(edit, score)
            if found.score.passed:
                break
        return found

    def _one_that_passes(self, edits: list[Edit], to_beat: int, guesses: bool) -> Scored | None:
        """An edit that passes more problems alone. One that helps may only make up for the slip.

        Only the user's own text gets this search, and it has calls of its own. The lines near the
        fault have had their turn, so distance now counts for little.
        """
        if not self._may_be_one_slip:
            return None
        kept, self.calls_left, found = self.calls_left, FOR_ONE_SLIP, None
        rest = (edit for edit in edits if edit not in self._tried)
        for edit in sorted(rest, key=lambda edit: edit.cost - 0.8 * edit.of_distance):
            self.calls_left -= PREVIEW_PRICE
            if found or self.calls_left <= 0:
                break
            if self._preview.outlook(edit) is not Outlook.OPEN:
                continue
            run = self._run(text := edit.applied(self.code), self._failing)
            if score := self._score_of_an_answer(text, run):
                self._tried.add(edit)
                is_a_guess = guesses and score.gain == ALL_OF_IT and not self._brings_a_crash(text)
                if (score.passed > to_beat or is_a_guess) and self._is_fair(edit, score):
                    found = Scored(edit, score)
        self.calls_left = kept
        return found

    def _plainer(self, found: Scored, rest: list[Edit]) -> Scored | None:
        """An edit as good that adds nothing, or that mends a value where `found` only avoids it."""
        best, stored, maker = found.edit, cache(stored_names), self._maker_of_size(found)
        helpers = self._candidates.suspects.called_by(best.node)
        guard = self.code.parents[self.code.statement(best.node)] if best.removes else None

        def is_plainer(edit: Edit) -> bool:
            statement = self.code.statement(edit.node)
            if statement is maker or best.leaves_unused in stored(statement):
                return not (edit.adds and len(stored(statement)) > 1)  # as in `B, T, C = x.shape`
            if statement is guard:  # the line may only need to run less often
                return not edit.adds
            if statement in helpers and len(edit.changes) < len(best.changes):
                return True  # once in the helper, and not at each of its calls
            if statement in helpers and best.adds and self._uses_an_idle_parameter(edit):
                return True  # the helper was given it for this
            is_cheap = edit.cost < max(best.cost + 1, DEAREST_PLAIN_EDIT)
            return best.adds and not edit.adds and is_cheap

        rivals = [
            edit for edit in rest if self._line(edit) != self._line(best) and is_plainer(edit)
        ]
        if len(best.changes) > 1:  # what it adds to each call, the helper may lack
            _, _, added = best.changes[0].text.partition(self.code.of(best.node))
            rivals.sort(key=lambda edit: not edit.changes[0].text.endswith(added))
        # Where a line is under suspicion, all of its edits are worth the calls.
        calls = AT_SOURCE if maker or best.leaves_unused or best.adds else LOOK_ON
        stop_at = self.calls_left - calls
        for edit in takewhile(lambda _: self.calls_left > stop_at, rivals):
            score = self._score(edit)
            if score >= found.score and self._is_fair(edit, score):
                if score.passed and (not best.adds or self._is_at_a_scramble(best)):
                    self._rivals[edit] = best
                return Scored(edit, score)
        return None

    def _uses_an_idle_parameter(self, edit: Edit) -> bool:
        nodes = list(ast.walk(self.code.function(edit.node) or edit.node))
        idle = {node.arg for node in nodes if isinstance(node, ast.arg)} - {*map(variable, nodes)}
        return not idle.isdisjoint(WORD.findall(edit.changes[0].text))

    def _is_at_a_scramble(self, edit: Edit) -> bool:
        """There a transpose may as well be missing as an earlier line have another order."""
        scramble = self.trace.scramble
        return bool(scramble and self.code.line_of(scramble.node) == self._line(edit))

    def _against_rivals(self, found: Scored, edits: list[Edit]) -> Scored:
        """`found`, or a better edit where its values come from. One as good is noted as a rival."""
        best, suspects = found.edit, self._candidates.suspects
        is_in_signature = isinstance(best.node, ast.arg)  # a call is likelier to be out of order
        givers = (
            suspects.callers(best.node) if is_in_signature else suspects.tables_behind(best.node)
        )
        stop_at = self.calls_left - (AT_SOURCE if givers else LOOK_ON / 2)
        for edit in edits[edits.index(best) + 1 :]:
            is_giver = self.code.statement(edit.node) in givers
            is_near = found.score.passed and edit.cost <= best.cost + 1 and not best.adds
            if edit.adds or self._line(edit) == self._line(best) or not (is_giver or is_near):
                continue
            if self.calls_left <= stop_at:
                break
            score = self._score(edit)
            if not (score.passed and score >= found.score and self._is_fair(edit, score)):
                continue
            if score > found.score:
                return Scored(edit, score)
            if is_giver and (is_in_signature or not self._passes_all(score)):
                self._rivals[edit] = best
                return Scored(edit, score)
            self._rivals.setdefault(best, edit)
            break
        return found

    def _maker_of_size(self, found: Scored) -> ast.stmt | None:
        """The statement that made the size which the edit replaces, if the slip may lie there."""
        node, trace = found.edit.node, self.trace
        step = trace.recorder.samples.get(node)
        if not (step and variable(node) and step.has_ended) or trace.has_data(step):
            return None
        is_named_so = role_of(variable(node)) is Role.HEAD_WIDTH
        if is_named_so and step.kind.type == "int" and step.value == trace.problem.d_k:
            return None
        is_copied = isinstance(self.code.parents[node], ast.Assign)  # as in `d_k = d_model`
        # A size that others read may be right for them, unless everything passes.
        is_shared = self._candidates.ranking.reads[variable(node)] > 1 and not found.score.passed
        return None if is_copied or is_shared else self.code.statement(trace.origin(step).node)


def _patience(score: Score) -> float:
    """The calls to spend on finding a better edit than this: fewer, the more it has helped."""
    if score.passed or score.gain == ALL_OF_IT:
        return LOOK_ON
    return LOOK_ON / max(score.gain, 1) if score.gain >= CLEARLY else 10 * LOOK_ON
