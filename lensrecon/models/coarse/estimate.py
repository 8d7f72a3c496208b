"""The result of one stage of the coarse solver."""

from typing import NamedTuple

from torch import Tensor


class CoarseEstimate(NamedTuple):
    """Images are (batch, planes, *coarse canvas), and scalars are (batch, 1, 1, 1)."""

    scene: Tensor
    prior_weight: Tensor
    """One plane, from 0 to 1: the weight of `scene` in the next stage's proximal map."""
    log_penalty_shifts: Tensor
    """(batch, 1, 1, 4), added to the logarithms of the next stage's factors."""
    mismatch: Tensor
    """How far the camera departs from its PSF, on the simulator's scale from 0 to 2."""
    falloff: Tensor
    """The scene's light arrives dimmed by exp(-falloff r²)."""
    parallax: Tensor
    """The coefficient of the parallax term; see `physics.parallax`."""
    parallax_light: Tensor
    """The image that this term adds to the capture."""
    vignetting: Tensor
    """The sensor's gain is exp(-vignetting r²)."""
    log_bandwidth_shift: Tensor
    """Added to the logarithm of the bandwidth in which the prediction from `scene` replaces the capture."""
    log_noise_shift: Tensor
    """Added to the logarithm of the noise ratio."""
    features: Tensor
    """The estimator's state for the next stage."""

    def apply_prior(self, scenes: Tensor) -> Tensor:
        """The next stage's proximal map, for images in the shape of `scene`."""
        return scenes.relu().lerp(self.scene, self.prior_weight)
