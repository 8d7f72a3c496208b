"""Trains the shipped `mmcn-diffusercam` weights. Run it again with the same arguments to resume."""

import argparse
from pathlib import Path

import lensrecon
from lensrecon.cli.terminal import TerminalProgress
from lensrecon.models.storage import weights

CARD = {
    "summary": "For the DiffuserCam of the DLMD data set: 270x480 RGB, upright. Needs no PSF.",
    "data": "167 pairs of DLMD's training split, 17 of them held out, and pairs simulated from photographs "
    "with the fitted camera. It starts from the general weights.",
    "credits": "DiffuserCam Lensless Mirflickr Dataset: Monakhova et al., Optics Express 2019. Photographs: "
    "CID22 (Cloudinary, CC BY-SA 4.0), CLIC 2025 (Unsplash License) and the Kodak suite.",
    "limits": "Only for that camera and its screen, with captures on a scale where white is 1. Results have "
    "the lensed camera's geometry, vignetting and tone. The first PSF was resampled from a published plot.",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="DLMD training pairs")
    parser.add_argument("psf", type=Path)
    parser.add_argument("photos", type=Path, help="a directory tree of photographs")
    parser.add_argument("-o", "--output", type=Path, default=Path("weights/mmcn-diffusercam.safetensors"))
    parser.add_argument("--work", type=Path, default=Path("diffusercam.safetensors"), help="the run's files")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    arguments = parser.parse_args()

    with TerminalProgress() as progress:
        trained = lensrecon.train(
            arguments.pairs,
            arguments.psf,
            output=arguments.work,
            minutes=arguments.minutes,
            photos=arguments.photos,
            device=arguments.device,
            resume=True,
            progress=progress,
        )
    model = weights.load_weights(trained.weights)
    recipe = f"recipes/diffusercam_weights.py --minutes {arguments.minutes:g}"
    model.card = CARD | {"recipe": f"{recipe} --device {arguments.device}"}
    weights.save_weights(arguments.output, model)
