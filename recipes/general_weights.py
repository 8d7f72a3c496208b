"""Trains the general `mmcn` weights. Run it again with the same arguments to resume."""

import argparse
import math
import time
from pathlib import Path

import torch
from torch import Tensor

from lensrecon.cli.process import configure_process
from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.mmcn.sizes import MmcnSizes
from lensrecon.models.storage.weights import load_weights, save_weights
from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.devices import select_device
from lensrecon.runtime.isolation import use_seed
from recipes.pretraining.initialisation import copy_parameters
from recipes.pretraining.sources import read_source_images
from recipes.pretraining.trainer import TrainingPlan, train_general_weights

SIZES = MmcnSizes(
    widths=(32, 64, 96, 128, 128),
    block_count=2,
    coarse_stage_count=3,
    coarse_block_count=5,
    refinement_widths=(16, 32, 64),
)
"""On a CPU, an ADMM block at full size costs about as much as the refinement's U-Net, so there are few."""
LOG_INTERVAL_STEPS = 100
CARD = {
    "summary": "General weights for any PSF, grey or colour, at any size.",
    "data": "Simulated captures only, through drawn masks and measured PSFs, with noise and model error.",
    "credits": "Scenes use photographs from CID22 (Cloudinary, CC BY-SA 4.0), CLIC 2025 (Unsplash License) "
    "and the Kodak suite, as collected in imazen/codec-corpus. The measured PSFs are from the GitHub "
    "repositories Waller-Lab/DiffuserCam, Waller-Lab/DiffuserCam-Tutorial, IOE8AILab/MWDNs, "
    "JRCSAVSN/FullRadialLenslessImaging, yolandahu22/E30-Final-Project, olivierleblanc/diffusercam, "
    "NicoDeshler/Prototype-DiffuserCam and JiminWu/Bio-FlatScopeNHP.",
    "limits": "Assumes one depth plane and linear captures. Trained on frames of 128 to 512 pixels.",
}


class ScoreLog:
    """Prints the mean scores of every LOG_INTERVAL_STEPS steps."""

    def __init__(self) -> None:
        self._rows: list[Tensor] = []
        self._start_time = time.monotonic()

    def report_step(self, step: int, scores: dict[str, Tensor]) -> None:
        self._rows.append(torch.stack(list(scores.values())))
        if step % LOG_INTERVAL_STEPS:
            return
        means = torch.stack(self._rows).nanmean(dim=0).tolist()
        columns = [f"{name} {mean:.3f}" for name, mean in zip(scores, means, strict=True)]
        print(f"{time.monotonic() - self._start_time:6.0f} s  step {step}", *columns, sep="  ", flush=True)
        self._rows.clear()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory tree of JPEG photographs")
    parser.add_argument("--psfs", type=Path, nargs="+", default=[], help="measured PSFs to simulate with")
    parser.add_argument("-o", "--output", type=Path, default=Path("general.safetensors"))
    parser.add_argument("--checkpoint", type=Path, default=Path("general.checkpoint"))
    parser.add_argument("--start", type=Path, help="general weights of the same widths to start from")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--steps", type=int, default=26_000)
    parser.add_argument("--minutes", type=float, default=math.inf, help="ends the run before its steps")
    parser.add_argument("--batch-scale", type=int, default=1, help="multiplies the batch size")
    parser.add_argument("--batch-count", type=int, default=2, help="batches in each step, on threads")
    parser.add_argument("--reuse-count", type=float, default=2.0, help="how often each example is seen")
    parser.add_argument("--worker-count", type=int, default=0, help="processes that simulate")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    configure_process()
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    plan = TrainingPlan._make(getattr(arguments, name) for name in TrainingPlan._fields)
    with use_seed(plan.seed):
        mmcn = Mmcn(SIZES, binning="auto", has_noise_floor=True)
    if arguments.start:
        copy_parameters(load_weights(arguments.start).mmcn, mmcn)
    sources = read_source_images(arguments.photos, arguments.psfs)
    device = select_device(arguments.device)
    model = train_general_weights(
        TrainedModel(mmcn, SIZES.widths), sources, arguments.checkpoint, plan, device, ScoreLog().report_step
    )
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in plan._asdict().items())
    start = f" --start {arguments.start.name}" if arguments.start else ""
    model.card = CARD | {"recipe": f"recipes.general_weights {options}{start} --device {device.type}"}
    save_weights(arguments.output, model)


if __name__ == "__main__":
    main()
