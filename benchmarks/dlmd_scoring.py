"""Scores a model on DLMD's validation pairs, with the independent scorer in SHARED/tools."""

import json
import sys
import tempfile
from pathlib import Path

from measuring import LENSRECON_COMMAND, run_command


def score_on_dlmd(shared: Path, *options: object, fit: str | None = None) -> dict[str, float]:
    """`options` are those of `lensrecon reconstruct`. `fit` is "gain" or "display"."""
    pairs = shared / "data/dlmd/val"
    with tempfile.TemporaryDirectory() as results:
        run_command(
            *LENSRECON_COMMAND, "reconstruct", pairs / "raw", *options, "-o", results, "--format", "npy"
        )
        fit_options = [f"--fit-{fit}"] if fit else []
        return json.loads(
            run_command(sys.executable, shared / "tools/score.py", results, pairs / "truth", *fit_options)
        )
