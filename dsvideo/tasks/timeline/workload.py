"""A timeline as the planner sees it."""

from typing import TYPE_CHECKING, Any

from dsvideo.errors import UserError
from dsvideo.parts.timeline import TimelineHead
from dsvideo.tasks.timeline.recipe import TimelineRecipe
from dsvideo.tasks.tuning import TuningWorkload

if TYPE_CHECKING:
    from dsvideo.data.index import VideoIndex


class TimelineWorkload(TuningWorkload[TimelineRecipe]):
    head = TimelineHead
    pieces = 3  # A window comes with both of its neighbours.
    unit = "windows"

    @classmethod
    def size(cls, recipe: TimelineRecipe, index: "VideoIndex") -> int:
        from dsvideo.data.recordings import read_recordings  # These import numpy, which a plan can do without.
        from dsvideo.tasks.timeline.steps import Clock

        clock = Clock(recipe.fps, recipe.sampling_rate, recipe.num_frames, recipe.tubelet_size)
        return sum(len(clock.annotated_windows(recording)) for recording in read_recordings(index))

    @classmethod
    def assumed(cls, recipe: TimelineRecipe, classes: int) -> dict[str, Any]:
        return {"classes": [str(number) for number in range(classes)]}

    def check(self) -> None:
        super().check()
        if self.recipe.reach > self.grid[0]:
            raise UserError(f"--reach {self.recipe.reach} is more than a window's {self.grid[0]} steps. Lower it.")
