"""Opens untrusted bytes with PyAV, and words what goes wrong in reading them."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase

import av
from av.container import InputContainer

from counterfoil.media.facts import Undecodable


@contextmanager
def open_container(
    file: BufferedIOBase, medium: str, formats: str, **options: str
) -> Iterator[InputContainer]:
    """`formats` names, for a person, those that the option `format_whitelist` allows."""
    # Playlists and the like would make FFmpeg open other files and addresses.
    options |= {"protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError):
        raise Undecodable(f"it is not a whole {formats} {medium}") from None
    try:
        with container:
            yield container
    except av.FFmpegError as error:
        raise Undecodable(f"the {medium} is damaged: {error.strerror}") from None
    except (OSError, ValueError) as error:
        raise Undecodable(f"the {medium} is damaged: {error}") from None
