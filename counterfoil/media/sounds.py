"""Decodes a sound with PyAV, every sample of it: a header can claim anything."""

from array import array
from io import BufferedIOBase

import av
from av.container import InputContainer

from counterfoil.media.containers import open_container
from counterfoil.media.facts import SoundFacts, TooLarge, Undecodable

MAX_SECONDS = 3600
# -60 dB of a 16-bit sample's range.
_SILENCE = 33
_DEMUXERS = "mp3,wav,ogg,flac,aac,mov,matroska"


class AudioTrack:
    def __init__(self, max_seconds: float) -> None:
        self._resampler = av.AudioResampler("s16")
        self._max_seconds = max_seconds
        self.seconds = 0.0
        self.audible = False

    def add(self, frame: av.AudioFrame) -> None:
        self.seconds += frame.samples / max(frame.sample_rate, 1)
        if self.seconds > self._max_seconds:
            raise TooLarge(f"the sound is longer than {self._max_seconds} seconds")
        if self.audible:
            return
        for block in self._resampler.resample(frame):
            # A plane is padded beyond its last sample.
            samples = array("h", bytes(block.planes[0])[: 2 * block.samples * block.layout.nb_channels])
            self.audible |= max(map(abs, samples), default=0) > _SILENCE


def decode_sound(file: BufferedIOBase) -> SoundFacts:
    formats = "MP3, WAV, Ogg, FLAC, AAC or M4A"
    with open_container(file, "sound", formats, format_whitelist=_DEMUXERS) as container:
        return _decode_stream(container)


def _decode_stream(container: InputContainer) -> SoundFacts:
    # A stream in a codec that FFmpeg lacks has no context.
    stream = next((each for each in container.streams.audio if each.codec_context), None)
    track = AudioTrack(MAX_SECONDS)
    # The length in a header is not held against it: a provider that streams cannot know it.
    for frame in container.decode(stream) if stream else ():
        track.add(frame)
    if not track.seconds:
        raise Undecodable("it has no sound that can be decoded")
    return SoundFacts(round(track.seconds, 3), track.audible)
