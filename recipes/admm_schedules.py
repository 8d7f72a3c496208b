"""Fits the constants of multiscale ADMM, in the format of lensrecon/solvers/admm/schedules.json.

Adam differentiates the whole solver, starting from the shipped constants, on five kinds of example:

- DLMD training pairs, scored after a display transform that is fitted to the initial results;
- training pairs of a second real camera, which are registered;
- cameras from the simulator of the general weights, which has none of the benchmarks' speckle masks;
- real captures of a subject on black, scored against `mmcn`'s result without its background;
- pairs of exact captures with and without faint features, scored on the fraction of light that they keep.

No validation pair is read. The weights, counts and ranges in this file are empirical choices.
"""

import argparse
import itertools
import json
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lensrecon.cli.process import configure_process
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.multiscale import solve_problem
from lensrecon.solvers.admm.schedules import SCHEDULES_PATH, Constants, read_groups
from recipes.admm_fitting.examples import (
    DLMD_PAIR_COUNT,
    FAINT_KINDS,
    Example,
    Rng,
    draw_faint_example,
    draw_simulated_examples,
    load_dlmd_examples,
    load_real_example,
    load_registered_examples,
)
from recipes.admm_fitting.losses import DisplayTransform
from recipes.pretraining.sources import read_source_images

type Groups = dict[str, dict[str, Tensor]]

SIGNED_SUFFIXES = ("weights", "exponents", "bias")
"""Fields with other names are positive, and are fitted by their logarithms."""
CONDITION_STEP_SCALES = (0.3, 0.2, 0.3)
"""The conditions have wide ranges, so their weights take smaller steps."""
LEARNING_RATE, WARMUP_STEPS, MAX_EXAMPLE_GRADIENT_NORM = 0.03, 8, 4.0
SIMULATED_CAMERA_COUNT, FAINT_EXAMPLE_COUNT = 110, 75
EXAMPLES_PER_STEP = {"dlmd": 2, "registered": 2, "simulated": 3, "real": 1, "faint": 2}
PAIR_GRADIENT_WEIGHT = 2.0
"""Of a real pair's gradient, relative to a simulated example's."""
SAVED_OFFSET_FRACTION = 0.33
"""Of the fitted change. All of it scores higher on the pairs, but leaves false structure on other cameras."""
SAVE_INTERVAL_STEPS = 20


def apply_offsets(initial: Groups, offsets: Groups, fraction: float = 1) -> Groups:
    """Adds a fraction of the offsets to the signed constants, and to the logarithms of the positive ones."""
    groups: Groups = {name: {} for name in initial}
    for name, group in initial.items():
        for field, value in group.items():
            offset = fraction * offsets[name][field]
            if field in ("condition_weights", "power_weights", "rim_weights"):
                scales = torch.tensor(CONDITION_STEP_SCALES)
                offset = offset * scales.view(-1, *[1] * (value.ndim - 1))
            groups[name][field] = value + offset if field.endswith(SIGNED_SUFFIXES) else value * offset.exp()
    return groups


def write_groups(groups: Groups, path: Path) -> None:
    """Writes one field a line, with three significant digits."""
    round_values = np.vectorize(lambda value: float(f"{value:.3g}"))
    blocks = []
    for name, group in groups.items():
        lines = (f'    "{field}": {round_values(value.detach()).tolist()}' for field, value in group.items())
        blocks.append(f'  "{name}": {{\n' + ",\n".join(lines) + "\n  }")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


def fit_constants(
    rng: Rng, initial: Groups, examples: dict[str, list[Example]], step_count: int, output: Path
) -> None:
    """Writes the constants to `output` at intervals, and prints the change of each kind's loss."""
    offsets = {
        name: {field: torch.zeros_like(value, requires_grad=True) for field, value in group.items()}
        for name, group in initial.items()
    }
    parameters = [offset for group in offsets.values() for offset in group.values()]
    optimiser = torch.optim.Adam(parameters, betas=(0.85, 0.98))
    initial_losses, changes = {}, {kind: [] for kind in examples}
    with torch.no_grad():
        for example in itertools.chain(*examples.values()):
            results = solve_problem(example.problem, {}).relu()
            initial_losses[id(example)] = float(example.compute_loss(results))
    for step in range(1, step_count + 1):
        total = [torch.zeros_like(parameter) for parameter in parameters]
        for kind, count in EXAMPLES_PER_STEP.items():
            for index in rng.choice(len(examples[kind]), count, replace=False):
                example = examples[kind][index]
                constants = Constants.from_groups(apply_offsets(initial, offsets))
                loss = example.compute_loss(example.solve(constants))
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
                norm = float(torch.nn.utils.get_total_norm(gradients))
                if math.isfinite(norm):
                    weight = min(1, MAX_EXAMPLE_GRADIENT_NORM / max(norm, 1e-9))
                    if kind in ("dlmd", "registered"):
                        weight *= PAIR_GRADIENT_WEIGHT
                    for partial_sum, gradient in zip(total, gradients, strict=True):
                        partial_sum += weight * gradient
                    changes[kind].append(loss.item() - initial_losses[id(example)])
        for parameter, gradient in zip(parameters, total, strict=True):
            parameter.grad = gradient
        decay = min(step / WARMUP_STEPS, 1, 1.5 * (1 - (step - 1) / step_count))
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * decay
        optimiser.step()
        if step % SAVE_INTERVAL_STEPS == 0 or step == step_count:
            write_groups(apply_offsets(initial, offsets, SAVED_OFFSET_FRACTION), output)
            means = {kind: round(float(np.mean(values)), 2) for kind, values in changes.items()}
            print(f"Step {step}, change of the loss in dB: {json.dumps(means)}", flush=True)
            changes = {kind: [] for kind in examples}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dlmd", type=Path, help="holds psf.npy, train/raw and train/truth")
    parser.add_argument("registered", type=Path, help="the same, with truths like the results")
    parser.add_argument("photos", type=Path, help="a directory tree of JPEG photographs")
    parser.add_argument("output", type=Path)
    parser.add_argument("--captures", type=Path, nargs="+", required=True, help="each has a psf.* beside it")
    parser.add_argument("--steps", type=int, default=120)
    arguments = parser.parse_args()

    configure_process()
    torch.set_flush_denormal(True)
    rng, initial = np.random.default_rng(0), read_groups(SCHEDULES_PATH, torch.zeros(()))
    constants = Constants.from_groups(initial)
    psf_paths = {path: next(path.parent.glob("psf.*")) for path in arguments.captures}
    sources = read_source_images(arguments.photos, sorted(set(psf_paths.values())))
    operator = Operator.from_psf(torch.from_numpy(np.load(arguments.dlmd / "psf.npy"))[None].float())
    display = DisplayTransform(operator.sensor, DLMD_PAIR_COUNT)
    cameras = (draw_simulated_examples(rng, sources, constants) for _ in range(SIMULATED_CAMERA_COUNT))
    faint_kinds = itertools.islice(itertools.cycle(FAINT_KINDS), FAINT_EXAMPLE_COUNT)
    examples = {
        "dlmd": load_dlmd_examples(arguments.dlmd, operator, display, constants),
        "registered": load_registered_examples(arguments.registered, constants),
        "simulated": list(itertools.chain.from_iterable(cameras)),
        "real": [load_real_example(*paths, constants) for paths in psf_paths.items()],
        "faint": [draw_faint_example(rng, operator, sources, constants, kind) for kind in faint_kinds],
    }
    display.requires_grad_(False)
    fit_constants(rng, initial, examples, arguments.steps, arguments.output)


if __name__ == "__main__":
    main()
