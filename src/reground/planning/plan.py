"""What the planner returns."""

from dataclasses import dataclass

from reground.spec.scene import Scene


@dataclass(frozen=True)
class Plan:
    scene: Scene
    repairs: tuple[str, ...] = ()
    replies: tuple[str, ...] = ()  # as the model wrote them; the last was used
    origins: tuple[int | None, ...] = ()  # after an edit: each region's index before it, or None if it was added
