"""Device selection, and operations that differ between devices."""

import pytest
import torch

import lensrecon
from lensrecon.physics.fourier import project_hermitian
from lensrecon.runtime import devices
from tests.support.models import PAPER_MODEL_NAMES
from tests.support.paths import TEST_DATA_DIRECTORY


def test_unusable_gpu_falls_back_to_the_cpu(cli, pairs, monkeypatch):
    ones = torch.ones

    def fail_on_cuda(*arguments, device=None, **options):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nmore")
        return ones(*arguments, device=device, **options)

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch, "ones", fail_on_cuda)
    command = ("reconstruct", pairs / "raw/0000.png", "--psf", pairs / "psf.npy", "--model", "admm")
    assert "no kernel image is available). Using the CPU." in cli(*command).stderr
    assert "--device cpu" in cli(*command, "--device", "cuda", status=1).stderr


def test_mps_is_selected_only_by_name(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(devices, "_initialise_accelerator", torch.device)
    assert [devices.select_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]
    with pytest.raises(lensrecon.LensreconError, match="No CUDA device"):
        devices.select_device("cuda")


@pytest.mark.parametrize("name", ["general", "pairs", *PAPER_MODEL_NAMES])
def test_only_hermitian_spectra_are_inverted(monkeypatch, name):
    """For other spectra, CUDA's inverse differs from the CPU's."""
    irfft2, errors = torch.fft.irfft2, [0.0]

    def record_asymmetry(spectrum, s=None, **options):
        width = s[1] if s else 2 * spectrum.shape[-1] - 2
        errors.append(
            float(
                (project_hermitian(spectrum, width) - spectrum).abs().max() / (spectrum.abs().max() + 1e-30)
            )
        )
        return irfft2(spectrum, s, **options)

    monkeypatch.setattr(torch.fft, "irfft2", record_asymmetry)
    pairs = TEST_DATA_DIRECTORY / "format-1/pairs"
    lensrecon.reconstruct(
        pairs / "raw/0000.png",
        pairs / "psf.npy",
        TEST_DATA_DIRECTORY / f"format-2/{name}.safetensors",
        device="cpu",
    )
    assert len(errors) > 1 and max(errors) < 1e-4
