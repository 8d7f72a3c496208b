"""The options of `align`."""

from typing import Annotated

from lensrecon.io.output.options import GuardOptions
from lensrecon.io.sources import PathLike
from lensrecon.runtime.options import Option
from lensrecon.sensor.options import CaptureReadoutOptions


class AlignOptions(CaptureReadoutOptions, GuardOptions, total=False):
    output: Annotated[
        PathLike | None,
        Option("Save the mean of the best steady frames: .png, .tiff or .npy.", "PSF", short_flag="-o"),
    ]
    watch: Annotated[bool, Option("Measure each new file of a directory, until interrupted.", default=False)]
