"""The file that distinguishes a directory from `simulate` from one of real pairs."""

from pathlib import Path

from lensrecon.io.filesystem import write_atomically

_MARKER_FILE_NAME = "simulated.txt"
SIMULATED_PAIRS_WARNING = (
    "These pairs are simulated, so the gain holds for the simulation only, and real captures may get worse. "
    "To learn a real camera with no ground truth, use `lensrecon adapt`."
)


def write_simulation_marker(directory: Path) -> None:
    write_atomically(
        directory / _MARKER_FILE_NAME, b"`lensrecon simulate` made these pairs. No camera took them.\n"
    )


def is_simulated(directory: Path) -> bool:
    return (directory / _MARKER_FILE_NAME).is_file()
