"""Fine-tuning as the planner sees it."""

from typing import Any

from dsvideo.parts import LabelHead
from dsvideo.tasks.finetune.recipe import FinetuneRecipe
from dsvideo.tasks.tuning import TuningWorkload


class FinetuneWorkload(TuningWorkload[FinetuneRecipe]):
    head = LabelHead

    @classmethod
    def assumed(cls, recipe: FinetuneRecipe, classes: int) -> dict[str, Any]:
        return {"classes": [str(number) for number in range(recipe.nb_classes or classes)]}

    @property
    def fewer_tokens(self) -> dict[str, Any]:
        return {} if self.feed.ranked else {"keep_tokens": 0.6}  # This is EVEREST's share.
