from reground import Region, Scene
from reground.shapes.world import Figure, Picture, render

LEFT, RIGHT = (0.05, 0.3, 0.45, 0.7), (0.55, 0.3, 0.95, 0.7)
PICTURE = render(Picture((Figure("circle", "red", LEFT), Figure("cross", "blue", RIGHT)), "sand"))


def scene_of(*regions, prompt="", **fields):
    """Each region is a `Region`, or its phrase and box."""
    regions = [region if isinstance(region, Region) else Region(phrase=region[0], box=region[1]) for region in regions]
    return Scene(prompt=prompt, regions=regions, **fields)
