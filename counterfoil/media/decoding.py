"""Decodes a file as the kind of medium that it should be."""

from io import BufferedIOBase

from counterfoil.media.facts import MediaFacts, SoundFacts
from counterfoil.media.images import decode_image


def decode_medium(file: BufferedIOBase, kind: str) -> MediaFacts | SoundFacts:
    if kind == "image":
        return decode_image(file)
    # Imported late: FFmpeg is slow to load.
    from counterfoil.media.sounds import decode_sound
    from counterfoil.media.videos import decode_video

    return decode_sound(file) if kind == "audio" else decode_video(file)
