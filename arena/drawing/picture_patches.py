"""Compress the pictures of a game for a page, as keyframes and patches within a fixed number of bytes."""

import base64
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_PICTURE_BYTES = 3_000_000  # Base64 adds a third.
_MIN_EDGE_PIXELS = 160
_LOSSY_QUALITY = 60
_PATCH_OVERHEAD_BYTES = 15
_MAX_PATCH_FRACTION = 0.5  # A frame in which more of the pixels differ from its keyframe becomes a keyframe.


class _Quality(NamedTuple):
    is_lossless: bool = True
    scale: float = 1
    stride: int = 1
    """Only frames whose index is a multiple of this, and the last, get a picture of their own."""


class _Patch(NamedTuple):
    """A WebP file, which is drawn at (`left`, `top`) over the picture of the frame `keyframe_index`."""

    keyframe_index: int
    left: int
    top: int
    webp: bytes


def encode_pictures(pictures: Sequence[bytes | None]) -> list[list[object] | int | None]:
    """Compress PNG files: losslessly if they fit `MAX_PICTURE_BYTES`, else lossily, then smaller, then fewer.

    Returns:
        For each frame, `[keyframe_index, left, top, base64_webp]`, where a keyframe has its own index; or the index
        of an earlier frame with the same picture; or None if it has no picture.
    """
    longest_edge = max(Image.open(io.BytesIO(next(filter(None, pictures)))).size)
    min_scale = min(_MIN_EDGE_PIXELS / longest_edge, 1)
    quality = _Quality()
    while len(patches := _make_patches(pictures, quality)) < len(pictures):
        excess = 1.15 * len(pictures) / max(len(patches), 1)
        if quality.is_lossless:
            quality = _Quality(is_lossless=False)
        elif quality.scale > min_scale:
            quality = quality._replace(scale=max(quality.scale / math.sqrt(excess), min_scale))
        else:
            quality = quality._replace(stride=math.ceil(quality.stride * excess))
    return [
        [*patch[:3], base64.b64encode(patch.webp).decode()] if isinstance(patch, _Patch) else patch for patch in patches
    ]


def _make_patches(pictures: Sequence[bytes | None], quality: _Quality) -> list[_Patch | int | None]:
    """Return the patches of as many frames as fit in `MAX_PICTURE_BYTES`."""
    patches: list[_Patch | int | None] = []
    keyframe = np.zeros((0, 0, 3), np.uint8)
    keyframe_index = 0
    keyframe_bytes = 0
    previous_index = None
    byte_count = 0
    for index, picture in enumerate(pictures):
        is_skipped = index % quality.stride and index < len(pictures) - 1
        if not picture or (previous_index is not None and (is_skipped or picture == pictures[previous_index])):
            patches.append(previous_index if picture else None)
            continue
        image = Image.open(io.BytesIO(picture))
        size = (math.ceil(image.width * quality.scale), math.ceil(image.height * quality.scale))
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        patch = _make_patch(pixels, keyframe, keyframe_index, quality)
        # Patches grow as a board fills. A new keyframe is worth its size once they have cost about as much.
        if not patch or len(patch.webp) * (index - keyframe_index) > 2 * keyframe_bytes:
            patch = _Patch(index, 0, 0, _encode_webp(pixels, quality))
            keyframe = pixels
            keyframe_index = index
            keyframe_bytes = len(patch.webp)
        byte_count += len(patch.webp) + _PATCH_OVERHEAD_BYTES
        if byte_count > MAX_PICTURE_BYTES:
            break
        patches.append(patch)
        previous_index = index
    return patches


def _make_patch(
    pixels: NDArray[np.uint8], keyframe: NDArray[np.uint8], keyframe_index: int, quality: _Quality
) -> _Patch | None:
    """Return the pixels that differ from `keyframe`, with the others transparent, or None if too many differ."""
    if pixels.shape != keyframe.shape:
        return None
    differences = pixels ^ keyframe
    is_changed = (differences[..., 0] | differences[..., 1] | differences[..., 2]) > 0
    if is_changed.mean() > _MAX_PATCH_FRACTION:
        return None
    left, top, right, bottom = Image.fromarray(is_changed).getbbox() or (0, 0, 1, 1)
    alpha = np.uint8(255) * is_changed[top:bottom, left:right]
    return _Patch(keyframe_index, left, top, _encode_webp(np.dstack([pixels[top:bottom, left:right], alpha]), quality))


def _encode_webp(pixels: NDArray[np.uint8], quality: _Quality) -> bytes:
    output = io.BytesIO()
    # In lossless mode, `quality` is the compression effort.
    effort_or_quality = 10 if quality.is_lossless else _LOSSY_QUALITY
    Image.fromarray(pixels).save(output, "WEBP", lossless=quality.is_lossless, quality=effort_or_quality, method=1)
    return output.getvalue()
