"""What the planner returns."""

from dataclasses import dataclass

from reground.spec.scene import Scene


@dataclass(frozen=True)
class Plan:
    scene: Scene
    repairs: tuple[str, ...] = ()
    replies: tuple[str, ...] = ()  # as the model wrote them; the last was used
    changes: tuple[str, ...] = ()  # what an edit did, in words, since a model may do more than was asked
    origins: tuple[int | None, ...] = ()  # after an edit: each region's index before it, or None if it was added
