"""Images and recordings as people have them."""

import json
import shutil
import subprocess
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image, ImageFile

import zhuyi
from tests.support import need, write
from tests.support.media import picture, recording, tones
from zhuyi.config.limits import Limits
from zhuyi.config.options import FileOptions
from zhuyi.data.media.audio import AudioStream
from zhuyi.data.media.images import read_image
from zhuyi.data.media.pauses import is_silent, quietest
from zhuyi.data.media.voice_activity import ShortenedAudio, VoiceActivity, amplify_quiet_speech
from zhuyi.datasets import dataset_for

LIMITS = Limits.parse({})


def heard(name):
    return AudioStream(Path(name), Limits()).ahead(10**6)


def is_the_same_sound(found, wanted):
    """A lossy format may add some silence at the end."""
    return 0 <= len(found) - len(wanted) < 2500 and np.corrcoef(found[: len(wanted)], wanted)[0, 1] > 0.98


@pytest.mark.parametrize(
    "name, rate, kind, channels",
    [
        ("a.wav", 8000, "PCM_U8", 1),
        ("a.wav", 44_100, "PCM_24", 2),
        ("a.wav", 96_000, "DOUBLE", 6),
        ("录 音.flac", 22_050, "PCM_16", 2),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 2),
        ("a.ogg", 48_000, "VORBIS", 1),
        ("a.ogg", 48_000, "OPUS", 1),
    ],
)
def test_any_sample_rate_bit_depth_and_channel_count_gives_the_same_samples(name, rate, kind, channels):
    soundfile.write(name, np.tile(tones("low high", rate)[:, None], channels), rate, kind)
    assert is_the_same_sound(heard(Path(name).rename("misnamed.txt")), tones("low high"))


def test_other_formats_go_through_ffmpeg(monkeypatch):
    need(shutil.which("ffmpeg"), "ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", "-i", recording("a.wav"), "file:-a:b.m4a"], check=True)
    assert is_the_same_sound(heard("-a:b.m4a"), tones("low high"))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(zhuyi.InputError, match="need ffmpeg"):
        heard("-a:b.m4a")


def ffmpeg(arguments):
    need(shutil.which("ffmpeg"), "ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", *arguments.split()], check=True)


def onsets(samples):
    """The seconds at which each tone begins."""
    loud = np.flatnonzero(np.abs(samples) > 0.05)
    return list(loud[np.diff(loud, prepend=-16_000) > 4000] / 16_000)


@pytest.mark.parametrize("name, delay, gap", [("a.mp4", 5, 3), ("a.mkv", 5, 15), ("a.ts", 8, 15), ("a.flv", 5, 0)])
def test_a_videos_audio_keeps_its_start_offset_and_its_gaps(name, delay, gap):
    first, second = onsets(heard(recording("a.wav", gap=0.6)))
    sound = f"-itsoffset {delay} -i a.wav -af asetpts='PTS+gte(T,{delay + 1})*{gap}/TB' -ar 44100"
    ffmpeg(f"-f lavfi -i color=s=16x16:r=5:d=26 {sound} {name}")
    assert onsets(heard(name)) == pytest.approx([first + delay, second + delay + gap], abs=0.06)


def test_an_edit_list_is_followed_and_overlaps_do_not_add_up():
    first, second = onsets(heard(recording("a.wav", gap=0.6)))
    ffmpeg("-f lavfi -i color=s=16x16:r=5:d=2 -i a.wav whole.mp4 -vn -t 1 part.m4a")
    ffmpeg("-ss 1 -i whole.mp4 -c copy cut.mp4")
    assert onsets(heard("cut.mp4")) == pytest.approx([second - 1], abs=0.06)
    write("parts.txt", "file part.m4a\nduration 1\n" * 20)  # Each part has a packet more than its length.
    ffmpeg("-f concat -i parts.txt -c copy -output_ts_offset 0.064 joined.mkv")
    assert np.array(onsets(heard("joined.mkv"))) - np.arange(20) == pytest.approx(first + 0.064, abs=0.1)


@pytest.mark.parametrize("kind, second_part", [("ac3", "-ac 6"), ("ts", ""), ("webm", "-live 1")])
def test_no_sound_is_lost_or_moved_where_a_stream_restarts(kind, second_part):
    ffmpeg(f"-i {recording('a.wav', 'low', gap=1.1)} -ar 48000 -live 1 a.{kind} -ar 48000 {second_part} b.{kind}")
    joined = write("joined", Path(f"a.{kind}").read_bytes() + Path(f"b.{kind}").read_bytes())
    with warnings.catch_warnings(action="ignore"):  # ffmpeg may remark on the seam.
        assert onsets(heard(joined)) == pytest.approx([1.05, 3.35], abs=0.1)


@pytest.mark.parametrize("kind", ["mp3", "ogg", "flac", "wav"])
def test_a_file_whose_header_has_the_wrong_length_is_read_whole_or_named(monkeypatch, kind):
    """Two joined, one written to a pipe, and one that its recorder never closed."""
    need(shutil.which("ffmpeg"), "ffmpeg is not installed")
    soundfile.write("a.wav", np.random.default_rng(0).normal(size=80_000) / 10, 16_000)
    whole = Path("a.wav").read_bytes()
    if kind == "wav":
        content = whole[:40] + bytes(4) + whole[44:]
    elif kind == "flac":
        content = subprocess.check_output(["ffmpeg", "-v", "error", "-i", "a.wav", "-f", "flac", "-"])
    else:
        parts = [soundfile.write(f"{n}.{kind}", soundfile.read("a.wav")[0], 16_000) or f"{n}.{kind}" for n in range(2)]
        content = b"".join(Path(part).read_bytes() for part in parts)
    with warnings.catch_warnings(action="ignore"):  # ffmpeg may remark on the seam.
        assert len(heard(write("b", content))) == pytest.approx(160_000 if kind in ("mp3", "ogg") else 80_000, rel=0.03)
    monkeypatch.setenv("PATH", "")
    with pytest.raises((zhuyi.InputError, zhuyi.InputWarning), match="ffmpeg"):
        heard("b")


def test_channels_in_opposite_phase_do_not_cancel():
    soundfile.write("a.wav", tones("low high")[:, None] * [1, -1], 16_000)
    assert is_the_same_sound(heard("a.wav"), tones("low high"))


def test_a_long_recording_is_read_in_constant_memory():
    soundfile.write("long.wav", np.zeros(8000 * 900, np.int16), 8000)
    audio_stream = AudioStream(Path("long.wav"), Limits())
    tracemalloc.start()
    while len(samples := audio_stream.ahead(160_000)):
        audio_stream.advance(len(samples))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert audio_stream.place == 16_000 * 900 and peak < 15e6


def test_the_error_for_a_broken_recording_names_the_file():
    soundfile.write("nan.wav", np.full(800, np.nan), 8000, "FLOAT")
    Path("folder").mkdir()
    for name in (write("empty.wav", ""), write("text.wav", "Hello" * 100), "nan.wav", "folder", "missing.wav"):
        with pytest.raises(zhuyi.InputError, match=f"Cannot read {name}"):
            heard(name)
    with pytest.warns(zhuyi.InputWarning, match=r"cut\.wav seems cut off"):
        assert len(heard(write("cut.wav", recording("a.wav").read_bytes()[:8044]))) == 4000
    soundfile.write("a.ogg", np.random.default_rng(0).normal(size=160_000) / 10, 16_000)
    with pytest.warns(zhuyi.InputWarning, match=r"cut\.ogg seems cut off"):
        heard(write("cut.ogg", Path("a.ogg").read_bytes()[:20_000]))


def test_pauses_and_silence_are_found_in_noise():
    noise = np.random.default_rng(0).normal(size=32_000).astype(np.float32) * 0.01
    sound = noise + np.concatenate([np.zeros(8000), tones("high high", gap=0.55)]).astype(np.float32)
    assert is_silent(noise) and is_silent(0 * noise) and not is_silent(sound)
    waves = np.random.default_rng(0).normal(0, 0.03, 80_000) * (1.2 + np.sin(np.arange(80_000) / 8000))
    assert is_silent(waves) and not is_silent(waves + np.resize(tones("low", gap=0.5), 80_000))
    assert not is_silent(noise * 20 + np.resize(tones("low", gap=0.5), 32_000))
    assert VoiceActivity.of(np.pad(tones("high", gap=0), (40_000, 0))).snapped(0, 41_600) == (0, 41_600)
    assert VoiceActivity.of(tones("high high", gap=2).astype(np.float32)).snapped(0, 36_800)[1] < 35_700
    assert 11_200 < quietest(sound, 9000, 23_000) < 20_000
    assert VoiceActivity.of(sound).trimmed(0, 16_000) == pytest.approx((8000, 11_200), abs=700)


@pytest.mark.parametrize("hiss", [0, 0.003, 0.05])
def test_a_long_pause_is_shortened_and_times_map_back_to_the_recording(hiss):
    word, pause = tones("low high", gap=0), hiss * np.random.default_rng(0).normal(size=15 * 16_000)
    audio = ShortenedAudio(np.concatenate([word, pause, word, pause[:8000]]).astype(np.float32))
    stretches = audio.activity.stretches(0, len(audio.samples))
    times = [audio.in_source(place) / 16_000 for stretch in stretches for place in stretch]
    assert len(audio.samples) < 2.5 * 16_000 and times == pytest.approx([0, 0.4, 15.4, 15.8], abs=0.06)


def test_quiet_speech_is_amplified_and_nothing_else():
    sentence, hiss = tones("low " * 6), np.random.default_rng(0).normal(size=32_000) / 10_000
    sound = np.concatenate([sentence, 0.03 * sentence, sentence, hiss]).astype(np.float32)
    first, quiet, rest = np.split(amplify_quiet_speech(sound), [len(sentence), 2 * len(sentence)])
    assert 0.1 < np.abs(quiet).max() < 0.3 and np.abs(first).max() == pytest.approx(0.3, abs=0.01)
    assert (rest[-len(hiss) :] == sound[-len(hiss) :]).all()
    ordinary = np.concatenate([sentence, 0.3 * sentence]).astype(np.float32)
    assert (amplify_quiet_speech(ordinary) == ordinary).all()


def test_images_of_every_kind_give_the_same_pixels():
    plain = Image.open(picture("plain.png"))
    pixels, notes = np.asarray(plain), Image.Exif()
    notes[0x0112] = 6  # To be turned clockwise.
    plain.rotate(90, expand=True).save("turned.jpg", exif=notes, quality=99, subsampling=0)
    plain.convert("CMYK").save("cmyk.jpg", quality=99)
    plain.convert("P", palette=Image.Palette.ADAPTIVE).save("palette.png")
    plain.save("a.webp", lossless=True)
    is_paper = pixels.min(2, keepdims=True) == 255
    Image.fromarray(np.concatenate([pixels * ~is_paper, 255 * ~is_paper], 2).astype(np.uint8)).save("clear.png")
    for name in ("turned.jpg", "cmyk.jpg", "palette.png", "a.webp", "clear.png"):
        assert np.abs(np.asarray(read_image(Path(name), LIMITS), int) - pixels).max() < 12, name
    grey = np.asarray(plain.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    assert (np.asarray(read_image(Path("deep.png"), LIMITS)) == grey[..., None]).all()
    Image.fromarray(np.where(grey == 255, 0, grey.astype(np.uint16) * 257)).save("deep.png", transparency=0)
    assert (np.asarray(read_image(Path("deep.png"), LIMITS)) == grey[..., None]).all()


def test_an_image_past_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    whole = picture("a.png").read_bytes()
    for name in (write("cut.png", whole[:80]), write("text.png", "Hello")):
        with pytest.raises(zhuyi.InputError, match=f"Cannot read {name}"):
            read_image(name, LIMITS)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("It was decoded."))
    with pytest.raises(zhuyi.InputError, match="40 by 30 is past the limit pixels=1,000"):
        read_image(Path("a.png"), Limits.parse({"pixels": 1000}))


def test_caption_formats_agree_and_paths_are_relative_to_the_table():
    for folder in ("coco/annotations", "coco/val2017"):
        Path(folder).mkdir(parents=True)
    file, texts = picture("coco/val2017/a.png").resolve(), ["One.", "Two."]
    coco = {
        "images": [{"id": 7, "file_name": "a.png"}],
        "annotations": [{"image_id": 7, "caption": it} for it in texts],
    }
    for table, media in (
        (write("coco/annotations/captions_val2017.json", json.dumps(coco)), None),
        (write("coco/lists.jsonl", json.dumps({"image": "val2017/a.png", "captions": texts})), None),
        (write("coco/rows.tsv", "val2017\\a.png\tOne.\nval2017\\a.png\tTwo.\n"), None),
        (write("away.csv", "Caption,File\nOne.,a.png\nTwo.,a.png\n"), "coco/val2017"),
    ):
        [example] = dataset_for("caption").read([table], FileOptions.parse({"media": media}), print)
        assert Path(example.text("image")).resolve() == file and example.parts["caption"] == texts
