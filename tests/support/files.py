"""Writers and readers of test files."""

import numpy as np
import tifffile

from lensrecon.sensor.frames import read_frame


def write_dng(path, mosaic, pattern, black, white):
    """Saves a (height, width) mosaic in counts. `black` is one level, or four for the 2x2 tile."""
    tags = [
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, ["RGB".index(colour) for colour in pattern]),  # CFAPattern
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50713, "H", 2, (2, 2)),  # BlackLevelRepeatDim
        (50714, "H", 4, np.broadcast_to(black, 4).tolist()),  # BlackLevel
        (50717, "H", 1, white),  # WhiteLevel
        (274, "H", 1, 6),  # Orientation: rotated by 90 degrees, which the reader must not apply.
    ]
    tifffile.imwrite(path, mosaic.round().astype(np.uint16), photometric="cfa", extratags=tags, metadata=None)


def read_psf_intensity(source, **options):
    """Returns the linear (channels, height, width) image of `source`, read as a PSF."""
    return read_frame(source, "PSF", options).image
