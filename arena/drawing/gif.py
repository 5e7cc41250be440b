"""Encode images as an animated GIF."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

_PALETTE_SAMPLE_COUNT = 4
_PALETTE_SIZE = 128
_LAST_FRAME_MILLISECONDS = 2000


def subsample_frames(frame_count: int, max_frames: int) -> list[int]:
    """Return at most `max_frames` evenly spaced frame indices, including the first and the last."""
    return [int(index) for index in np.linspace(0, frame_count - 1, min(frame_count, max_frames)).round()]


def encode_gif(images: Sequence[Image.Image], frame_milliseconds: int) -> bytes:
    """Return a looping GIF that pauses on its last frame. All frames share one palette."""
    samples = [np.asarray(images[index]) for index in subsample_frames(len(images), _PALETTE_SAMPLE_COUNT)]
    palette = Image.fromarray(np.vstack(samples)).quantize(_PALETTE_SIZE)
    first, *others = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    durations = [frame_milliseconds] * len(others) + [_LAST_FRAME_MILLISECONDS]
    output = io.BytesIO()
    # Pillow does not accept a list of durations for a single frame.
    first.save(
        output, "GIF", save_all=True, append_images=others, duration=durations if others else durations[0], loop=0
    )
    return output.getvalue()
