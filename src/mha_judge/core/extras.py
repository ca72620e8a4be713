"""Work around the attention, such as a norm, a cap or a residual, which no reference has."""

from __future__ import annotations

from ..arrays import TORCH
from ..attention.recipes import ORDINARY
from ..calling.supplies import fixed_values
from ..inference.subject import Subject
from .runs import MOVES, Runs, ancestors, way_back
from .scale import IS_A_BIAS, may_be_a_scale
from .structure import Core

NORMS = {"rsqrt", "native_layer_norm", "fused_rms_norm", "native_group_norm", "native_batch_norm"}
# Plain attention needs none of these on its tokens.
EXTRA_WORK = {"tanh", "sigmoid", "relu", "gelu", "silu", "linalg_vector_norm", "var", "std", "mean"}
EXTRA_WORK |= NORMS


def does_more_than_attention(subject: Subject) -> bool:
    """Whether code that is not right by the reference runs a norm, a cap or a residual."""
    if subject.convention.library is not TORCH or subject.target.is_step:
        return False
    if promises_a_bias(subject):  # even one that has no effect
        return True
    if subject.works and subject.attempt(subject.sharp_probe).right:
        return False
    if subject.declared.mentions("^(?!use_|with_).*alibi") and not subject.works:
        return True
    constants = fixed_values(subject.convention.supplies).items()
    if not subject.works and any(may_be_a_scale(p.name, v) and v != 1 for p, v in constants):
        return True
    if subject.declared.mentions(IS_A_BIAS) and _only_lacks_a_scale(subject):  # as in T5
        return True
    for operation in Runs(subject.prober, subject.convention, subject.probe).record().operations:
        data = [value for value in operation.inputs if value.is_data]
        is_input = [all(op.name in MOVES for op in way_back(v, lambda _: False)) for v in data]
        is_residual = operation.name == "add" and sorted(is_input) == [False, True]
        if is_residual or (data and operation.name in EXTRA_WORK):
            return True
    return False


def _only_lacks_a_scale(subject: Subject) -> bool:
    """Whether it is right once the judge has folded the scale into Q."""
    plain = subject.fitted(ORDINARY)
    root = plain.d_k**0.5
    folded = subject.attempt(plain.but(W_Q=plain.W_Q / root, b_Q=plain.b_Q / root))
    return subject.prober.built_in(folded, plain) is not None


def promises_a_bias(subject: Subject) -> bool:
    """Whether it is named for ALiBi and has slopes, which no parameter gives or turns off."""
    declared = subject.declared
    is_up_to_the_caller = any(p.is_named(".*(?:alibi|slope).*") for p in declared.parameters)
    return declared.is_titled("alibi") and declared.mentions("slope") and not is_up_to_the_caller


def has_a_norm(core: Core) -> bool:
    """Whether one leads to its result."""
    steps = (op for value in core.base.returned[:1] for op in ancestors(value))
    return any(op.name in NORMS and any(value.is_data for value in op.inputs) for op in steps)
