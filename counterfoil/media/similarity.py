"""What a picture looks like, at whatever size and compression: like another, or set on white."""

import math

from PIL import Image, ImageChops, ImageOps, ImageStat

# The greatest difference at which two pictures count as alike.
ALIKE_WITHIN = 0.08
# The least share of its border that is white in a picture on a white background.
WHITE_FROM = 0.9

_PREVIEW_SIDE = 256
_GRID = (32, 32)
_BORDER = 0.05
# In each channel.
_NEAR_WHITE = 240


def preview_of(picture: Image.Image) -> Image.Image:
    """A small RGB copy. What is transparent lies on white."""
    small = picture.convert("RGBA")
    small.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    return Image.alpha_composite(Image.new("RGBA", small.size, "white"), small).convert("RGB")


def difference(frame: Image.Image, original: Image.Image) -> float:
    """The root mean square over a coarse grid: 0 for the same picture, 1 for black against white.

    A provider may stretch the original to the frame's shape or crop its middle; the closer counts.
    """
    seen = frame.resize(_GRID, Image.Resampling.BOX)

    def distance(candidate: Image.Image) -> float:
        gaps = ImageChops.difference(seen, candidate.resize(_GRID, Image.Resampling.BOX))
        return math.sqrt(sum(ImageStat.Stat(gaps).sum2) / (3 * math.prod(_GRID))) / 255

    return min(distance(original), distance(ImageOps.fit(original, frame.size)))


def white_border(picture: Image.Image) -> float:
    """The share of an RGB picture's outer border that is near white."""
    red, green, blue = picture.split()
    darkest = ImageChops.darker(red, ImageChops.darker(green, blue))
    across, down = (math.ceil(side * _BORDER) for side in picture.size)
    border = Image.new("1", picture.size, 1)
    border.paste(0, (across, down, picture.width - across, picture.height - down))
    counts = darkest.histogram(border)
    return sum(counts[_NEAR_WHITE:]) / sum(counts)
