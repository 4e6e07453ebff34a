"""The kinds of output that can be bought, for formats, prices, the submitter and reviews alike."""

from typing import Literal, get_args

MediaKind = Literal["image", "video"]
Kind = Literal[MediaKind, "analysis"]

MEDIA_KINDS: tuple[MediaKind, ...] = get_args(MediaKind)
