"""The signature of a user's function, whatever its annotations name."""

import inspect
import sys
from typing import Any


def signature_of(function: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # it evaluates annotations only now, and one may be undefined
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
