"""Small videos for tests."""

import cv2
import numpy as np

from tests.shapes import SIZE_HW


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 6, SIZE_HW[::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def walk(seed, steps):
    """A camera passes over a field, a tenth of the frame at a step. Two frames in three are blurred."""
    noise = np.random.default_rng(seed).integers(0, 256, (30, 40 + 4 * steps, 3), np.uint8)
    field = cv2.resize(noise, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    frames = (field[:, 16 * step : 16 * step + 160] for step in range(steps))
    return [cv2.blur(frame, (5, 5)) if step % 3 else frame for step, frame in enumerate(frames)]
