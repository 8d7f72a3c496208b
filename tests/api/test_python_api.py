"""Properties that all public functions share."""

import contextlib
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.sensor import frames
from tests.support.synthetic import make_noisy_capture


def test_stream_does_not_read_ahead_in_a_generator():
    capture, psf, _ = make_noisy_capture((48, 61))
    counter, reconstructor = itertools.count(1), lensrecon.Reconstructor(psf, "wiener")
    pictures = list(itertools.islice(reconstructor.stream(capture * n for n in counter), 3))
    np.testing.assert_allclose(pictures[2], 3 * reconstructor(capture), atol=1e-4)
    assert next(counter) == 4


@contextlib.contextmanager
def use_double_precision():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


TORCH_STATES = [
    use_double_precision,
    torch.no_grad,
    torch.inference_mode,
    lambda: torch.autocast("cpu"),
    lambda: torch.device("meta"),
]


@pytest.mark.parametrize("state", TORCH_STATES)
def test_results_do_not_depend_on_the_callers_torch_state(state):
    capture, psf, _ = make_noisy_capture((48, 61))
    tensors = [torch.tensor(array, requires_grad=True) for array in (capture, psf)]
    expected = lensrecon.reconstruct(capture, psf, device="cpu")
    with state():
        np.testing.assert_array_equal(lensrecon.reconstruct(*tensors, device="cpu"), expected)


@pytest.mark.slow
def test_training_does_not_depend_on_the_callers_torch_state(pairs, tmp_path, short_calibration):
    random_state = torch.get_rng_state()
    with contextlib.ExitStack() as stack:
        for state in TORCH_STATES:
            stack.enter_context(state())
        trained = lensrecon.train(pairs, model="le-admm", epochs=2, output=tmp_path / "a.safetensors")
    assert trained.psnr_after > trained.psnr_before and torch.get_rng_state().equal(random_state)


def test_library_changes_no_environment_variable_and_does_not_import_torch(pairs):
    script = (
        f"import os, lensrecon; lensrecon.wiener({str(pairs / 'raw/0000.png')!r}, {str(pairs / 'psf.npy')!r})"
    )
    check = "import sys; assert 'torch' not in sys.modules and dict(os.environ) == before"
    subprocess.run(
        [sys.executable, "-c", f"import os; before = dict(os.environ); {script}; {check}"], check=True
    )


@pytest.mark.parametrize(
    "name",
    [
        "reconstruct",
        "wiener",
        "Reconstructor",
        "reconstruct_files",
        "check",
        "evaluate",
        "train",
        "calibrate",
        "simulate",
    ],
)
def test_unknown_keyword_error_names_the_called_function(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'blacklevel'"):
        getattr(lensrecon, name)("a", "b", blacklevel=1)


def test_error_fields_survive_pickling():
    with pytest.raises(lensrecon.LensreconError) as caught:
        lensrecon.wiener(np.ones((9, 9)), "gone. Or not.npy")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.problem, error.remedy) == (
        "gone. Or not.npy",
        "no such file.",
        "Check the path.",
    )


@pytest.mark.slow
def test_evaluate_takes_the_solvers_options_and_reads_each_pair_once(pairs, monkeypatch):
    reads, read = [], frames.read_image
    monkeypatch.setattr(frames, "read_image", lambda path, *rest: reads.append(path) or read(path, *rest))
    wiener, one_iteration = lensrecon.evaluate(pairs, models=["wiener", "admm"], iterations=1)
    assert reads.count(pairs / "raw/0000.png") == 1
    assert wiener.psnr < one_iteration.psnr != lensrecon.evaluate(pairs, models="admm")[0].psnr
    with pytest.raises(lensrecon.LensreconError, match="--iterations does not apply"):
        lensrecon.evaluate(pairs, models="wiener", iterations=1)
