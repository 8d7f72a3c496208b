"""The provenance record in each format."""

import os
import shutil
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.provenance import Provenance, read_provenance

FORMATS = ["png", "jpg", "tiff", "npy"]


@given(st.sampled_from(FORMATS), st.text(max_size=200), st.sampled_from([(9, 8), (70, 90, 3)]), st.data())
def test_the_record_round_trips_and_leaves_the_samples_unchanged(tmp_path_factory, format, name, shape, data):
    plain, marked = (tmp_path_factory.getbasetemp() / f"{stem}.{format}" for stem in ("plain", "marked"))
    samples = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    provenance = Provenance(name, ["a", "b"], "1:2", {"raw_variable": name + ',"checksum":1}}'})
    WriteGuard(overwrite=True).write_image(plain, samples, provenance=None)
    WriteGuard(overwrite=True).write_image(marked, samples, True, provenance)
    read = {"npy": np.load, "tiff": tifffile.imread}.get(format, iio.imread)
    np.testing.assert_array_equal(read(marked), read(plain))
    assert read_provenance(marked, verify_checksum=True) == provenance and read_provenance(plain) is None
    marked.write_bytes((content := marked.read_bytes())[: data.draw(st.integers(0, len(content) - 1))])
    assert read_provenance(marked, verify_checksum=True) is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
def test_a_name_that_is_not_utf8_can_be_recorded(cli):
    data, name = Path(__file__).parents[2] / "data/format-1", os.fsdecode(b"cam\xe9ra.safetensors")
    shutil.copy(data / "pairs.safetensors", name)
    cli("reconstruct", data / "pairs/raw/0000.png", "--model", name, "-o", "a.npy")
    np.testing.assert_allclose(np.load("a.npy"), np.load(data / "expected.npy"), atol=2e-3)
