"""Run an exported model on the centre clip of a short video, without dsvideo or PyTorch.

dsvideo export --weights runs/mine --format onnx --output_dir exported
pip install onnxruntime av pillow
python examples/run_onnx.py exported/model.onnx clip.mp4
"""

import json
import sys

import av
import numpy as np
import onnxruntime
from PIL import Image

model_path, video_path = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path)
model = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
length, rows, columns = session.get_inputs()[0].shape[2:]
stride = model["sampling_rate"]


def picture(frame):
    """Turn the frame upright, and scale it to the model's size. Unless the model takes it whole, cut out the middle."""
    image = frame.to_image().rotate(frame.rotation, expand=True)
    width, height = columns, rows
    if model.get("framing") != "whole":
        width, height = (
            max(columns, image.width * rows // image.height),
            max(rows, image.height * columns // image.width),
        )
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    top, left = (height - rows) // 2, (width - columns) // 2
    return pixels[top : top + rows, left : left + columns]


with av.open(video_path) as video:
    frames = [picture(frame) for frame in video.decode(video=0)]
    rate = float(video.streams.video[0].average_rate)
if model["fps"]:  # The model counts frames at its own rate.
    frames = [frames[int(place)] for place in np.arange(0, len(frames) - 0.5, rate / model["fps"])]

if model["sampling"] == "segments":
    chosen = ((np.arange(length) + 0.5) * len(frames) / length).astype(int)
else:
    spare_steps = max(0, (len(frames) - 1) // stride + 1 - length)
    chosen = (spare_steps // 2 + np.arange(length)) * stride
clip = np.stack([frames[min(number, len(frames) - 1)] for number in chosen])

# The model takes uint8 clips as (batch, channel, time, height, width).
outputs = session.run(None, {"clips": clip.transpose(3, 0, 1, 2)[None]})[0][0]
if not model["classes"]:
    print("features:", outputs)
elif model["problem_type"] == "single_label_classification":
    outputs = np.exp(outputs - np.logaddexp.reduce(outputs))
elif model["problem_type"] == "multi_label_classification":
    outputs = 1 / (1 + np.exp(-outputs))
for name, value in zip(model["classes"], outputs, strict=False):
    print(f"{name}: {value:.4f}")
