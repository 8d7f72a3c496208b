"""Base classes of the papers' networks."""

from collections.abc import Sequence

from torch import Tensor, nn

from lensrecon.models.layers.convolution import make_autocast_context
from lensrecon.models.layers.unrolled_admm import UnrolledAdmm
from lensrecon.physics.measurement import Measurement, prepare_measurement
from lensrecon.physics.operator import Operator


class PaperNetwork(nn.Module):
    """A physical inversion followed by an image network. Both receive captures normalised to unit mean."""

    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__()

    def forward(self, operator: Operator, captures: Tensor) -> Tensor:
        """Maps (batch, channels, height, width) captures to scenes of the same shape and unit."""
        measurement = prepare_measurement(operator, captures)
        images = [
            operator.crop(canvas)
            for canvas in (measurement.extended, *self.invert_measurement(operator, measurement))
        ]
        with make_autocast_context(self, captures.device):
            result = self.enhance_estimates(images[0], images[1:])
        return result * measurement.scale

    def invert_measurement(self, operator: Operator, measurement: Measurement) -> list[Tensor]:
        """Returns (batch, channels, *canvas) estimates of the scene, the best one last."""
        return []

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        """Returns the scene. It and all arguments have the shape (batch, channels, height, width)."""
        return estimates[-1]


class UnrolledNetwork(PaperNetwork):
    """Its estimates are the iterates of one ADMM block for each width."""

    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__(operator, channels, widths)
        self.admm = UnrolledAdmm(len(widths))

    def invert_measurement(self, operator: Operator, measurement: Measurement) -> list[Tensor]:
        return list(self.admm(operator, measurement))[1:]
