"""The state from which a run resumes."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from lensrecon.models.camera.model import CameraModel
from lensrecon.models.storage import weights
from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.errors import LensreconError
from lensrecon.training.data.simulator import SimulatorState

type Stage = Literal["physics", "blocks", "network"]


@dataclasses.dataclass
class RunHistory:
    """The part of a checkpoint that is not tensors. The field names are stored keys."""

    pairs_digest: str
    """A hash of the pairs' names."""
    seed: int
    loss: str = "pixel"
    schedule: str = "quick"
    lpips: str = "vgg"
    contents: str | None = None
    """A hash of the pairs' files. Older checkpoints have neither this nor `settings`."""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The options that were given, with a fingerprint in place of each file."""
    stage: Stage = "physics"
    """The stage to run next."""
    left_out: list[int] = dataclasses.field(default_factory=list)
    """The indices, in the shuffled order, of pairs that do not match or would bias the validation."""
    pairs_read: int = 0
    seconds: float = 0.0
    calibration_seconds: float = 0.0
    psnr_before: float = 0.0
    psnr_best: float = 0.0
    loss_best: float | None = None
    """On the held-out pairs, for a loss that selects the best weights in place of the PSNR."""
    stale_validations: int = 0
    """The number of validations since the best one."""
    evidence: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The results of `adapt`'s camera fit. See `BlindRun`."""
    log: list[dict[str, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Checkpoint:
    """The names of the last four fields prefix their stored tensors."""

    model: TrainedModel
    history: RunHistory
    simulator: SimulatorState | None = None
    optimiser: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    pictures: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    """Thumbnails of the results before training and, for `adapt`, of the reconstructed scenes."""
    discriminator: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def camera(self) -> CameraModel:
        assert self.model.calibration is not None
        return self.model.calibration

    def to_bytes(self) -> bytes:
        sections = {
            "simulator": self.simulator.state_dict() if self.simulator else {},
            "optimiser": self.optimiser,
            "pictures": self.pictures,
            "discriminator": self.discriminator,
        }
        tensors = {
            f"{prefix}.{name}": value
            for prefix, section in sections.items()
            for name, value in section.items()
        }
        return weights.serialise_weights(
            self.model, weights.TrainingState(tensors, dataclasses.asdict(self.history))
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Checkpoint:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "checkpoint"
            path.write_bytes(content)
            return cls.load(path)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        model, state = weights.load_checkpoint(path)
        if model.calibration is None or "pairs_digest" not in state.metadata:
            raise LensreconError("is not a checkpoint of `train`.", "Move it, or use another -o.", path)
        sections: dict[str, dict[str, Tensor]] = {}
        for key, value in state.tensors.items():
            prefix, _, name = key.partition(".")
            sections.setdefault(prefix, {})[name] = value
        simulator = None
        if tensors := sections.pop("simulator", None):
            simulator = SimulatorState(model.calibration, tensors["lighting"], tensors["residuals"])
            simulator.load_state_dict(tensors)
        return cls(model, RunHistory(**state.metadata), simulator, **sections)
