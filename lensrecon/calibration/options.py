"""The options of `calibrate`."""

from typing import Annotated

from lensrecon.runtime.options import DeviceOptions, Option, SeedOptions
from lensrecon.sensor.options import BinningOptions, CaptureReadoutOptions


class CalibrateOptions(BinningOptions, CaptureReadoutOptions, DeviceOptions, SeedOptions, total=False):
    overwrite: Annotated[bool, Option("Replace an existing PSF.", default=False)]
