"""Fine-tune with a head, a loss and a validation score of your own.

Run it as it is, on generated videos, or under a launcher: `deepspeed examples/own_task.py`.
"""

import torch.nn.functional as F
from torch import nn

import dsvideo


class FocalTask(dsvideo.ClassificationTask):
    def head(self, width, outputs):
        """Two layers in place of one."""
        return nn.Sequential(nn.Linear(width, 128), nn.GELU(), nn.Linear(128, outputs))

    def loss(self, outputs, labels):
        """Focal loss, which gives easy clips less weight. There is one loss for each clip."""
        surprise = F.cross_entropy(outputs, labels, reduction="none")
        return (1 - (-surprise).exp()).square() * surprise

    def score(self, outputs, labels):
        """The recall of the worst class, over all held-out videos. best.safetensors follows it."""
        correct = (outputs.argmax(dim=1) == labels).float()
        return min(correct[labels == label].mean().item() for label in labels.unique())


def show(metrics):
    if "val_score" in metrics:
        print(f"After update {metrics['step']}, the worst class has a recall of {metrics['val_score']:.0%}.")


def main(**settings):
    # For real work, take the recipe "few_videos" and add data_path="my_videos".
    return dsvideo.finetune("demo", task=FocalTask, on_update=show, **{"output_dir": "runs/own_task", **settings})


if __name__ == "__main__":
    main()
