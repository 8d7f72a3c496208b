"""Names in a LenslessPiCam data set, and in the directory to which it is extracted."""

from pathlib import Path

from lensrecon.io.sources import PathLike

AMBIENT_SUBDIRECTORY = "ambient"
SUBDIRECTORY_BY_COLUMN = {"lensless": "raw", "lensed": "truth", "ambient": AMBIENT_SUBDIRECTORY}
"""The image columns. `ambient` is optional."""
MASK_COLUMN = "mask_label"
"""Identifies each capture's mask, in data sets from a camera whose mask is programmable."""
PSF_FILE_NAMES = ("psf.tiff", "psf.png", "psf_measured.png")
"""In the data set's root, in order of preference."""
PARQUET_PATTERNS = ("*.parquet", "*/*.parquet", "*/*/*.parquet")
"""The Hub uses data/SPLIT-N-of-M.parquet, and CONFIGURATION/SPLIT/N.parquet for converted data sets."""


def is_hub_url(source: PathLike) -> bool:
    return Path(source).parts[:1] == ("hf:",)
