"""A model that is loaded only where it is used."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from reground.spec.source import ModelSource

if TYPE_CHECKING:
    from reground.pipeline import Pipeline


@dataclass(frozen=True)
class Loader:
    source: ModelSource
    device: str | None = None
    safety_checker: bool = True
    offload: bool = False
    expect_regions: bool = True

    @classmethod
    def of(cls, pipeline: "Pipeline") -> Self:
        """For the same model on another machine's best device."""
        model = pipeline.model
        return cls(model.source, None, bool(model.safety_check), bool(model.offload_device), expect_regions=False)

    def load(self) -> "Pipeline":
        from reground.backbones.loading import load_model  # needs PyTorch
        from reground.pipeline import Pipeline

        return Pipeline(load_model(self.source, self.device, self.safety_checker, self.offload, self.expect_regions))
