"""The options of `check`."""

from typing import Annotated

from lensrecon.io.output.options import GuardOptions
from lensrecon.io.sources import PathLike
from lensrecon.reconstruction.options import FocusOptions
from lensrecon.runtime.options import Option
from lensrecon.sensor.options import ReadoutOptions


class CheckOptions(FocusOptions, ReadoutOptions, GuardOptions, total=False):
    output: Annotated[
        PathLike | None, Option("Save a diagnostic picture, as PNG or JPEG.", "FILE", short_flag="-o")
    ]
