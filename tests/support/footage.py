"""Real images, videos and sounds whose facts are known by construction."""

import io
import math
from array import array

import av
from PIL import Image, ImageDraw

RATE = 10


def scene(colour="red", size=(96, 64), left=0.2):
    """A coloured box on white."""
    image = Image.new("RGB", size, "white")
    width, height = size
    ImageDraw.Draw(image).rectangle((width * left, height * 0.2, width * (left + 0.4), height * 0.8), colour)
    return image


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def film(image=None, seconds=1, volume=None, container="mp4", last=None):
    """With no volume it has no sound track. `last` is another picture for its last frame."""
    image, file = image or scene(), io.BytesIO()
    # Fragments need no index at the end, so a file that is cut short still opens.
    options = {"movflags": "frag_keyframe+empty_moov"} if container == "fragments" else {}
    with av.open(file, "w", format=container.replace("fragments", "mp4"), options=options) as output:
        video = output.add_stream("libx264", RATE, {"preset": "ultrafast"})
        video.width, video.height, video.pix_fmt = *image.size, "yuv420p"
        if volume is not None:
            audio = output.add_stream("aac", 8000, layout="mono")
            samples = array("f", (volume * math.sin(step / 3) for step in range(int(8000 * seconds))))
            tone = av.AudioFrame("fltp", "mono", len(samples))
            tone.planes[0].update(samples.tobytes())
            tone.sample_rate, tone.pts = 8000, 0
            output.mux([*audio.encode(tone), *audio.encode(None)])
        for picture in [image] * (round(seconds * RATE) - 1) + [last or image]:
            output.mux(video.encode(av.VideoFrame.from_image(picture)))
        output.mux(video.encode(None))
    return file.getvalue()


def recording(seconds=1, volume=0.5, container="mp3"):
    codec = {"mp3": "mp3", "wav": "pcm_s16le", "ogg": "libopus", "flac": "flac", "adts": "aac", "ipod": "aac"}
    file, rate = io.BytesIO(), 16_000
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec[container], rate, layout="mono")
        frame = av.AudioFrame("fltp", "mono", seconds * rate)
        samples = array("f", (volume * math.sin(step / 3) for step in range(frame.samples)))
        frame.planes[0].update(samples.tobytes())
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
