"""One call's worth of attention: the statement's ten arguments, and any features beyond them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ..messages import Text

if TYPE_CHECKING:
    from .forward import Steps

Array = np.ndarray
Shape = tuple[int, int, int]  # T, d_model, h
BATCH = 4  # unlike every size of the problem that the diagnosis traces


@dataclass(frozen=True)
class Feature:
    """One way in which a problem goes beyond the statement. Features combine.

    Its arrays follow from the problem's sizes, so a problem stays ten arguments to draw, shrink
    and save. Saved cases depend on those arrays: never change how they are drawn.

    Where submissions may rightly differ, as in the base of a rotation, that is a `setting`. It
    takes no part in equality, and each form puts in its own.
    """

    name: str
    phrase: Text = field(compare=False, repr=False)  # completes "It is called ..."
    batch_index: int | None = None  # where the sequence stands, if this feature needs a batch
    needs_sharp: ClassVar[bool] = False  # its faults may show only on large scores
    has_tables: ClassVar[bool] = False  # right code holds numbers that follow from no argument
    is_traceable: ClassVar[bool] = True  # right code holds only numbers that the trace knows
    is_costly: ClassVar[bool] = (
        False  # its answer holds all the scores, so it needs a small problem
    )

    def sources(self, problem: Problem) -> tuple[Array, Array] | None:
        """The tokens that K and V are made from, if they are not X."""
        return None

    def visible(self, problem: Problem) -> Array | None:
        """(queries, keys), False where this feature hides a key."""
        return None

    def steps(self, steps: Steps) -> Steps:
        """The forward pass, with any step that this feature changes."""
        return steps

    def sizes(self, d_model: int, h: int) -> tuple[int, int]:
        """The nearest d_model and h at which it makes sense."""
        return d_model, h

    def fitted(self, problem: Problem) -> Problem:
        """The problem, with any change that it needs in the weights."""
        return problem

    def sharing(self, h: int) -> Array | None:
        """For each head, the key and value head that it uses."""
        return None

    def calls(self, problem: Problem) -> list[Problem]:
        """The calls to make in turn, each with its `span`, if one is not enough."""
        return []

    def precision(self, problem: Problem) -> float:
        """The relative error that it may add to a score."""
        return 0.0


def setting(default: Any) -> Any:
    return field(default=default, compare=False)


class Problem(NamedTuple):
    """Arrays keep their source's types (int, float, or object for a mix): some bugs need ints."""

    X: Array
    W_Q: Array
    b_Q: Array
    W_K: Array
    b_K: Array
    W_V: Array
    b_V: Array
    h: int
    W_O: Array
    b_O: Array
    features: tuple[Feature, ...] = ()
    float32: bool = False  # the submission computes in float32, and may
    neighbour: int = 0  # above 0 for the sequences that only fill a batch
    span: slice = slice(0, None)  # the tokens that this call is given, where there are several
    is_training: bool = False  # such a call has no answer key; it is for the checks

    @property
    def T(self) -> int:
        return len(self.X)

    @property
    def d_model(self) -> int:
        return len(self.b_O)

    @property
    def d_k(self) -> int:
        return self.d_model // self.h

    @property
    def dimensions(self) -> str:
        return f"T = {self.T}, d_model = {self.d_model}, h = {self.h}"

    def tokens(self) -> tuple[Array, Array, Array]:
        """What Q, K and V are made from. In the statement, that is X three times."""
        for feature in self.features:
            if sources := feature.sources(self):
                return self.X, *sources
        return self.X, self.X, self.X

    @property
    def key_count(self) -> int:
        return len(self.tokens()[1])

    @property
    def is_self_attention(self) -> bool:
        return self.tokens()[1] is self.X

    def visible(self) -> Array | None:
        """(queries, keys), True where a query may see a key. None if each sees them all."""
        masks = [mask for feature in self.features if (mask := feature.visible(self)) is not None]
        return np.logical_and.reduce(masks) if masks else None

    @property
    def sharing(self) -> Array:
        shared = (feature.sharing(self.h) for feature in self.features)
        return next((heads for heads in shared if heads is not None), np.arange(self.h))

    @property
    def key_heads(self) -> int:
        return int(self.sharing.max()) + 1

    def narrowed(self, part: str, M: Array) -> Array:
        """Columns for Q, K, V or O, as a submission holds them: a shared head comes only once."""
        if part not in "KV" or self.key_heads == self.h:
            return M
        _, first = np.unique(self.sharing, return_index=True)
        return M.reshape(*M.shape[:-1], self.h, -1)[..., first, :].reshape(*M.shape[:-1], -1)

    def calls(self) -> list[Problem]:
        return [call for feature in self.features for call in feature.calls(self)]

    @property
    def positions(self) -> Array:
        return np.arange(self.T)[self.span]

    @property
    def precision(self) -> float:
        return max((feature.precision(self) for feature in self.features), default=0.0)

    @property
    def batch_index(self) -> int | None:
        """Where this sequence stands in its batch. None if it needs no batch."""
        indices = [f.batch_index for f in self.features if f.batch_index is not None]
        return max(indices, default=None)

    def batch(self) -> list[Problem]:
        """This sequence among different ones, or alone."""
        if (index := self.batch_index) is None:
            return [self]
        others = [
            self.but(X=np.roll(self.X, n, axis=1) * (n / 7 - 1), neighbour=n)
            for n in range(1, BATCH)
        ]
        return [*others[:index], self, *others[index:]]

    def has(self, kind: type[Feature]) -> bool:
        return any(isinstance(feature, kind) for feature in self.features)

    def adding(self, *features: Feature) -> Problem:
        return self.but(features=tuple(dict.fromkeys([*self.features, *features])))

    def without(self, kind: type[Feature]) -> Problem:
        return self.but(features=tuple(f for f in self.features if not isinstance(f, kind)))

    def changing(self, token: int) -> Problem:
        """With one token's direction and length changed, since a norm may see only one of them."""
        X = self.X.copy()
        X[token] *= -1.5
        return self.but(X=X)

    def but(self, **changes: Any) -> Problem:
        return self._replace(**changes)

    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in NAMES if name != "h"}

    def map(self, change: Callable[[Array], Array]) -> Problem:
        return self.but(**{name: change(array) for name, array in self.arrays().items()})

    def as_lists(self) -> dict[str, Any]:
        """The arguments by name and in order, as a submission receives them."""
        return {name: self.h if name == "h" else getattr(self, name).tolist() for name in NAMES}


NAMES = Problem._fields[:10]
WEIGHTS = ("W_Q", "W_K", "W_V", "W_O")
BIASES = ("b_Q", "b_K", "b_V", "b_O")


def terms(
    lacks: Collection[str] = (),
    own: Mapping[str, Text] | None = None,
    layers: Mapping[str, str] | None = None,
) -> dict[str, Text]:
    """The values that a hint leaves open: the name of each weight, and each layer's formula.

    `own` has a submission's names for its arrays, and `layers` for the layers that it can call.
    """
    found: dict[str, Text] = {**{name: name for name in WEIGHTS + BIASES}, **(own or {})}
    for part, given in zip("QKVO", "XXXH"):
        W, b = (found[f"{kind}_{part}"] for kind in "Wb")
        formula = f"{given} @ {W if isinstance(W, str) else f'W_{part}'}"
        if f"b_{part}" not in lacks:
            formula += f" + {b if isinstance(b, str) else f'b_{part}'}"
        found[part] = f"{layers[part]}({given})" if layers and part in layers else formula
    found["d_k"] = "d_model" if "h" in lacks else "d_model // h"
    return found
