import io
import random
import struct
import zlib

import pytest
from PIL import Image, ImageOps

from counterfoil.media import sounds, videos
from counterfoil.media.excerpts import stills, whole_picture
from counterfoil.media.faces import face_in
from counterfoil.media.facts import TooLarge, Undecodable
from counterfoil.media.images import decode_image
from counterfoil.media.media_types import wrong_content
from counterfoil.media.similarity import ALIKE_WITHIN, WHITE_FROM, difference, white_border
from counterfoil.media.videos import decode_video
from tests.support.footage import encoded, film, recording, scene


def image_of(data):
    return decode_image(io.BytesIO(data))


def video_of(data):
    return decode_video(io.BytesIO(data))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_an_image_gives_its_size_and_picture(kind):
    facts = image_of(encoded(scene(), kind))
    assert (facts.width, facts.height, facts.seconds) == (96, 64, None)
    assert difference(facts.first_frame, scene()) <= ALIKE_WITHIN


def test_a_photograph_is_measured_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    facts = image_of(encoded(scene().rotate(90, expand=True), "JPEG", exif=exif))
    assert (facts.width, facts.height) == (96, 64)
    assert difference(facts.first_frame, scene()) <= ALIKE_WITHIN


def test_a_broken_tag_does_not_spoil_a_sound_photograph():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A maker"})
    # The maker's name now stands where a resolution, which is a number, belongs.
    broken = exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a")
    photograph = encoded(scene().rotate(90, expand=True), "JPEG", exif=broken)
    assert image_of(photograph).width == 96
    assert difference(image_of(whole_picture(photograph)).first_frame, scene()) <= ALIKE_WITHIN
    assert face_in(io.BytesIO(photograph), video=False) is None


def test_a_photograph_with_a_second_picture_in_it_is_no_animation():
    more = {"save_all": True, "append_images": [scene("blue")]}
    shown = whole_picture(encoded(scene(), "MPO", **more))
    assert difference(image_of(shown).first_frame, scene()) <= ALIKE_WITHIN
    with pytest.raises(Undecodable, match="animation"):
        whole_picture(encoded(scene(), "GIF", **more))


def test_what_is_transparent_lies_on_white():
    assert image_of(encoded(Image.new("RGBA", (8, 8)))).first_frame.getpixel((4, 4)) == (255, 255, 255)


def test_what_is_not_a_whole_image_is_refused():
    png, jpeg = encoded(scene()), encoded(scene(), "JPEG")
    for data in (b"", b"<svg/>", png[: len(png) // 2], jpeg[:-200], encoded(scene(), "EPS"), film()):
        with pytest.raises(Undecodable):
            image_of(data)


@pytest.mark.parametrize("side", [8193, 100_000])
def test_an_image_that_claims_to_be_huge_is_not_decoded(side):
    png = encoded(scene())
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(TooLarge):
        image_of(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.parametrize("container", ["mp4", "mov", "matroska", "fragments"])
def test_a_video_gives_its_size_length_and_first_frame(container):
    facts = video_of(film(seconds=1.5, container=container))
    assert (facts.width, facts.height, facts.seconds) == (96, 64, 1.5)
    assert difference(facts.first_frame, scene()) <= ALIKE_WITHIN


def test_a_video_is_measured_upright():
    data = film(scene().rotate(90, expand=True))
    matrix = data.index(b"tkhd") + 44
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    facts = video_of(data[:matrix] + clockwise + data[matrix + 36 :])
    assert (facts.width, facts.height) == (96, 64)
    assert difference(facts.first_frame, scene()) <= ALIKE_WITHIN


@pytest.mark.parametrize(("volume", "audio"), [(None, False), (0, False), (0.05, True)])
def test_silence_is_not_sound(volume, audio):
    assert video_of(film(volume=volume)).audio is audio


def test_what_is_not_a_whole_video_is_refused():
    whole, fragments = film(), film(container="fragments")
    cut = fragments[: fragments.rindex(b"mfra") - 30]
    for data in (b"", encoded(scene()), whole[: len(whole) // 2], cut, film(seconds=0.1)):
        with pytest.raises(Undecodable):
            video_of(data)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(film())
    with pytest.raises(Undecodable):
        video_of(b"ffconcat version 1.0\nfile other.mp4\n")


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MAX_FRAME_PIXELS", 96 * 64 - 1),
        ("MAX_FRAMES", 9),
        ("MAX_TOTAL_PIXELS", 96 * 64 * 9),
        ("MAX_SOUND_SECONDS", 0.5),
    ],
)
def test_decoding_stops_at_a_limit(monkeypatch, limit, value):
    monkeypatch.setattr(videos, limit, value)
    with pytest.raises(TooLarge):
        video_of(film(volume=0.1, container="matroska"))


def test_damage_anywhere_gives_facts_or_a_named_refusal():
    chance = random.Random(7)
    samples = [(image_of, encoded(scene(), kind)) for kind in ("PNG", "JPEG", "WEBP", "GIF")]
    samples += [(video_of, film(volume=0.1, container=kind)) for kind in ("mp4", "matroska")]
    for decode, data in samples:
        refused = 0
        for _ in range(25):
            damaged = bytearray(data)
            for _ in range(8):
                damaged[chance.randrange(len(data))] = chance.randrange(256)
            try:
                assert decode(bytes(damaged)).width > 0
            except (Undecodable, TooLarge):
                refused += 1
        assert refused


def test_a_stretched_or_cropped_picture_is_alike_and_another_is_not():
    original = scene(size=(300, 200))
    assert difference(original.resize((64, 64)), original) <= ALIKE_WITHIN
    assert difference(ImageOps.fit(original, (64, 64)), original) <= ALIKE_WITHIN
    for other in (scene("orange"), scene(left=0.3), Image.new("RGB", (96, 64), "white")):
        assert difference(other, original) > ALIKE_WITHIN


def test_a_videos_last_frame_and_rate_come_from_its_frames():
    facts = decode_video(io.BytesIO(film(scene("red"), seconds=2, last=scene("blue", left=0.5))))
    assert facts.frame_rate == 10
    assert difference(facts.last_frame, scene("blue", left=0.5)) < ALIKE_WITHIN
    assert difference(facts.first_frame, scene("blue", left=0.5)) > ALIKE_WITHIN


def test_a_white_background_is_told_by_the_border():
    assert white_border(scene("red")) == white_border(Image.new("RGB", (1, 1), "white")) == 1
    assert white_border(Image.new("RGB", (90, 60), "yellow")) == 0
    assert 0.5 < white_border(scene("red", left=0)) < WHITE_FROM


@pytest.mark.parametrize("container", ["mp3", "wav", "ogg", "flac", "adts", "ipod"])
def test_a_sound_gives_its_length_and_whether_it_is_silence(container):
    loud, silent = (sounds.decode_sound(io.BytesIO(recording(2, volume, container))) for volume in (0.5, 0))
    assert (loud.seconds, loud.audio, silent.audio) == (pytest.approx(2, abs=0.2), True, False)


def test_a_streamed_sound_whose_header_has_no_length_is_whole():
    data = bytearray(recording(container="wav"))
    for place in (4, data.index(b"data") + 4):
        data[place : place + 4] = b"\xff" * 4
    assert sounds.decode_sound(io.BytesIO(data)).seconds == 1


def test_what_is_no_sound_or_too_long_a_one_is_refused(monkeypatch):
    for data in (b"", b'{"error": "busy"}', encoded(scene()), film(), b"#EXTM3U\nother.mp3\n"):
        with pytest.raises(Undecodable):
            sounds.decode_sound(io.BytesIO(data))
    monkeypatch.setattr(sounds, "MAX_SECONDS", 1)
    with pytest.raises(TooLarge):
        sounds.decode_sound(io.BytesIO(recording(2)))


def test_stills_and_the_search_for_a_face_read_a_videos_frames():
    video = film()
    facts = video_of(video)
    first, _, last = map(image_of, stills(video, round(facts.seconds * facts.frame_rate), 3))
    assert difference(first.first_frame, facts.first_frame) <= ALIKE_WITHIN
    assert difference(last.first_frame, facts.last_frame) <= ALIKE_WITHIN
    assert face_in(io.BytesIO(video), video=True) is None


PNG, MP4 = encoded(scene()), b"\0\0\0\x18ftypmp42"


@pytest.mark.parametrize(
    ("head", "declared", "name", "is_wrong"),
    [
        (b" <!DOCTYPE HTML>", "image/png", "a.png", True),
        (b'{"error": 1}', "", "a", True),
        (b"<?xml version='1.0'?><Error>", "application/xml", "a.mp4?sig=1", True),
        (PNG, "image/png", "a.mp4", True),
        (PNG, "text/html", "a.jpg", False),
        (MP4, "", "a", False),
        (b"<?xml version='1.0'?><svg>", "", "a", False),
        (b'{"boxes": []}', "application/json", "boxes.json", False),
    ],
)
def test_only_what_cannot_be_the_output_is_turned_down(head, declared, name, is_wrong):
    assert bool(wrong_content(head, declared, f"https://cdn.example/{name}")) == is_wrong
