"""The VAEs, with their latents packed two by two, so that a latent cell is one token of the transformer."""

import torch.nn.functional as F
from torch import Tensor

from reground.backbones.autoencoder import Autoencoder


class PackedAutoencoder(Autoencoder):
    """FLUX.1's, whose latents are shifted and scaled as a whole."""

    @property
    def factor(self) -> int:
        return 2 * super().factor

    @property
    def channels(self) -> int:
        return 4 * self.module.config["latent_channels"]

    def _statistics(self, like: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """The mean and standard deviation that are taken out of the latents."""
        return self.module.config["shift_factor"] or 0.0, 1 / self.module.config["scaling_factor"]

    def _to_latents(self, means: Tensor) -> Tensor:
        mean, deviation = self._statistics(means)
        return (F.pixel_unshuffle(means, 2) - mean) / deviation

    def _from_latents(self, latents: Tensor) -> Tensor:
        mean, deviation = self._statistics(latents)
        return F.pixel_shuffle(latents * deviation + mean, 2)


class BatchNormAutoencoder(PackedAutoencoder):
    """FLUX.2's and FLUX.3's, with statistics for each packed channel."""

    def _statistics(self, like: Tensor) -> tuple[Tensor, Tensor]:
        norm = self.module.get_submodule("bn")
        mean, variance = (norm.get_buffer(name).to(like)[:, None, None] for name in ("running_mean", "running_var"))
        return mean, (variance + self.module.config["batch_norm_eps"]).sqrt()
