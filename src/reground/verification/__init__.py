"""Whether an image has what its scene asked for."""
