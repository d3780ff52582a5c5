"""What the user says about how to read the data. Every command that takes a list has these flags."""

from typing import Annotated, Literal

from pydantic import Field

from dsvideo.settings.values import Positive, Section, setting

# A video has one class, any number of classes, or one or more numbers. Or it is a recording with events.
LabelKind = Literal["class", "classes", "numbers", "events"]
Unit = Literal["seconds", "milliseconds", "minutes", "mm.ss", "frames"]


class ReadingFlags(Section):
    data_root: str | None = setting(None, "the folder under which a list's paths lie")
    path_column: str | None = setting(None, "the column of a list that names the videos")
    label_column: str | None = setting(None, "the column of a list that holds the labels, or several with commas")
    start_column: str | None = setting(None, "the column of a list that says where each range starts")
    end_column: str | None = setting(None, "the column of a list that says where each range ends")
    range_unit: Unit | None = setting(None, "seconds, milliseconds, minutes, mm.ss or frames, where no heading says")
    recorded_fps: Annotated[Positive, Field(ge=0.001)] | None = setting(
        None, "the frame rate of recordings that state none, such as .h264 files and folders of frames"
    )
    point_seconds: Annotated[Positive, Field(ge=0.001, le=3600)] | None = setting(
        None, "give each point event of an annotation this length; they are left out unless set"
    )

    def reading(self, label_kind: LabelKind = "class") -> "Reading":
        return Reading(**self.model_dump(include=set(ReadingFlags.model_fields)), label_kind=label_kind)


class Reading(ReadingFlags):
    label_kind: LabelKind = "class"
    # `check` and `prepare` are not told the kind of label. They refuse none, and keep the cells for their copy.
    any_labels: bool = False
    # True for fine-tuning and scoring, and False for pretraining. Other commands take what labels there are.
    needs_labels: bool | None = None
    before_0_3: bool = False  # To a run of those versions, "unannotated" is a class like any other.

    def needing_labels(self, needed: bool = True) -> "Reading":
        return self if self.any_labels else self.but(needs_labels=needed)
