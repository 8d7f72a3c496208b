"""Lists the real cameras in the shared data, for the benchmarks of autofocus and the hypothesis tests."""

from pathlib import Path
from typing import NamedTuple


class RealCamera(NamedTuple):
    name: str
    psf: Path
    raws: list[Path]


def list_real_cameras(shared: Path) -> list[RealCamera]:
    """Returns each camera that has its PSF in a file of its own, without its validation captures."""
    data = shared / "data"
    cameras = []
    for directory in (data / "dlmd", *sorted(data.glob("paired/*/"))):
        raws = [*sorted(directory.glob("train/raw/*")), *sorted(directory.glob("objects/*"))]
        cameras.append(RealCamera(directory.name, next(directory.glob("psf.*")), raws))
    for psf in sorted(data.glob("cameras/*/psf*")):
        raws = [path for path in sorted(psf.parent.glob("*.*")) if path.stem not in ("psf", "mask")]
        cameras.append(RealCamera(psf.parent.name, psf, raws))
    return cameras
