"""`slides.json`, which marks a directory of pairs as extracted from a recording of slides.

The captures in `raw/` are preprocessed. The manifest holds the sensor options for later captures.
"""

import json
from pathlib import Path

from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.sensor.options import CaptureReadoutOptions

MANIFEST_FILE_NAME = "slides.json"


def encode_manifest(options: CaptureReadoutOptions) -> bytes:
    """Returns the manifest's content. NumPy values in `options` become lists or numbers."""
    text = json.dumps({"sensor_options": options}, indent=2, default=lambda value: value.tolist())
    return f"{text}\n".encode()


def read_sensor_options(directory: Path) -> CaptureReadoutOptions:
    """Returns the options in the manifest of `directory`, or none if it has no manifest."""
    path = directory / MANIFEST_FILE_NAME
    if not path.is_file():
        return {}
    try:
        stored = json.loads(path.read_bytes())["sensor_options"]
        options = validate_options(CaptureReadoutOptions, {**stored, "dark": None})
    except (ValueError, KeyError, TypeError, RecursionError, LensreconError) as error:
        raise LensreconError(f"is damaged ({error!s:.100}).", "Run `lensrecon pair` again.", path) from error
    return select_non_default_options(CaptureReadoutOptions, options)
