"""A judge for multi-head attention. `check` is its Python interface, and `cli` its command line."""

import sys
from typing import TYPE_CHECKING, Any

from .messages import UsageError

if sys.version_info < (3, 9):  # noqa: UP036
    raise ImportError("the judge needs Python 3.9 or later; this is " + sys.version.split()[0])

if TYPE_CHECKING:
    from .checking import check
    from .report.verdicts import Report

__all__ = ["Report", "UsageError", "check"]
__version__ = "1.3.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Not at the top: the command line sets NumPy's thread count before NumPy loads.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import checking

        return getattr(checking, name)
