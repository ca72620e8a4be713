"""Where the kit's own files are, and what its worker processes inherit."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# A wheel carries the top-level files inside the package.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SOLUTION = ROOT / "solution.py"
REFERENCE = ROOT / "reference_naive.py"
CASES = ROOT / "cases"
EXAMPLES = ROOT / "examples"


def launching(module: str, function: str) -> str:
    """Code for `python -c` that runs a function of the package, whose parent is the first argument.

    No folder comes ahead of the standard library: the current one may hold a stray numpy.py, and
    site-packages an old backport of pathlib.
    """
    return (
        "import sys; del sys.path[0]; from importlib import machinery, util; "
        f"spec = machinery.PathFinder.find_spec({__package__!r}, sys.argv[1:2]); "
        "package = sys.modules[spec.name] = util.module_from_spec(spec); "
        "spec.loader.exec_module(package); sys.path.append(sys.argv[1]); "
        f"import {module} as module; module.{function}()"
    )


def blas_threads(count: int) -> dict[str, str]:
    """Environment variables that set the thread count. They act only before NumPy is imported."""
    libraries = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
    return {f"{library}_THREADS": str(count) for library in libraries}
