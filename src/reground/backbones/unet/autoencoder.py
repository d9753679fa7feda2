from reground.backbones.autoencoder import Autoencoder

__all__ = ["Autoencoder"]
