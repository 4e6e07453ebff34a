"""Tells a file's media type from its first bytes."""

import mimetypes
import re

UNKNOWN = "application/octet-stream"
HEAD_BYTES = 16

_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"RIFF....WAVE": "audio/wav",
    rb"ID3|\xff[\xf2\xf3\xfa\xfb]": "audio/mpeg",
    rb"....ftypavi[fs]": "image/avif",
    rb"....ftyp(heic|heix|mif1)": "image/heic",
    rb"....ftypM4A": "audio/mp4",
    rb"....ftypqt": "video/quicktime",
    rb"....ftyp": "video/mp4",
    rb"\x1a\x45\xdf\xa3": "video/webm",
    rb"%PDF": "application/pdf",
}


def media_type_of(head: bytes) -> str:
    """Empty if it is none that is known."""
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), "")


def media_type_in_name(url: str) -> str:
    """Empty if its path ends in no known extension."""
    return mimetypes.guess_type(re.split(r"[?#]", url)[0].rpartition("/")[2], strict=False)[0] or ""
