"""Decodes sound files with libsndfile, and computes their log-mel spectrograms."""

import functools
import re
from typing import Any

import numpy as np
from scipy import fft

from fit_jax.data.media import not_a_file, open_file
from sweep_jax import memory

RATE = 16_000
BANDS = 80
MAX_SECONDS = 3600
MAX_RATE = 768_000

_READ = (".wav", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".caf", ".sph")
_UNREAD = (".m4a", ".aac", ".wma", ".amr")  # These are known as sound, so that they are refused by name.
_BLOCK_SAMPLES = 2**20
_DECODING_BYTES = 12  # for each sample of one channel, in three copies
_STREAMED = 0x7FFF0000  # A program that writes a WAV file to a pipe claims at least this many bytes.
_CLAIMED_BYTES = re.compile(r"(?:data|SSND) : (\d+) \(should be \d+\)")

_WINDOW, _HOP = 512, 320  # 32 and 20 milliseconds
_FLOOR = 1e-8  # about the power of the rounding noise in a file of 16 bits
_BLOCK_FRAMES = 4096


def is_sound(name: str) -> bool:
    return name.casefold().endswith((*_READ, *_UNREAD))


def decoded(path: object, rate: int = RATE) -> np.ndarray:
    """Returns the mean of a file's channels, at that many samples a second.

    Raises `ValueError` with the file's name if it cannot be read whole.
    """
    import soundfile
    from scipy.signal import resample_poly

    try:
        with open_file(path) as file, soundfile.SoundFile(_Nameless(file)) as sound:
            _check(path, sound)
            wave, own_rate = _mono(sound), sound.samplerate
            if len(wave) < sound.frames and (sound.format != "MP3" or _mp3_states_its_length(file)):
                raise EOFError
    except FileNotFoundError as error:
        raise not_a_file(path) from error
    except (soundfile.SoundFileError, OSError, EOFError) as error:
        unread = str(path).strip().casefold().endswith(_UNREAD)
        cure = "Convert it to WAV, FLAC, Ogg or MP3." if unread else "Check that the file is whole."
        raise ValueError(f"Cannot read {path} as sound. {cure}") from error
    if not len(wave):
        raise ValueError(f"{path} holds no sound. Leave its cell empty.")
    if not np.isfinite(wave).all():
        raise ValueError(f"{path} has samples that are NaN or infinite. Save it again.")
    return wave if own_rate == rate else resample_poly(wave, rate, own_rate).astype(np.float32)


class _Nameless:
    """Hides a file's name, so that its contents alone tell its format."""

    def __init__(self, file: Any) -> None:
        self.readinto, self.seek, self.tell = file.readinto, file.seek, file.tell


def _check(path: object, sound: Any) -> None:
    """Reads only the header. libsndfile would take a file that is cut short for a shorter clip."""
    claimed = _CLAIMED_BYTES.search(log := sound.extra_info)
    no_end = "lacks an end-of-stream" in log or sound.frames >= 2**62
    if no_end or (claimed and 0 < int(claimed[1]) < _STREAMED):
        raise EOFError
    if sound.samplerate > MAX_RATE:
        raise ValueError(f"{path} has over {MAX_RATE:,} samples a second. Resample it.")
    if sound.frames > MAX_SECONDS * sound.samplerate:
        raise ValueError(
            f"{path} is longer than the limit of {MAX_SECONDS // 60} minutes. Cut it into clips."
        )
    if sound.frames > _BLOCK_SAMPLES:
        memory.require(_DECODING_BYTES * sound.frames, str(path), "Cut it into clips.")


def _mono(sound: Any) -> np.ndarray:
    size, parts = _BLOCK_SAMPLES // sound.channels, [np.zeros(0, np.float32)]
    while len(block := sound.read(size, "float32", always_2d=True)):
        parts.append(block.mean(axis=1))
    return np.concatenate(parts)


def _mp3_states_its_length(file: Any) -> bool:
    """Without such a first frame, which follows any ID3 tag, the length is only an estimate."""
    file.seek(0)
    tag = file.read(10)
    file.seek(10 + sum(byte << 7 * (3 - at) for at, byte in enumerate(tag[6:])) if tag[:3] == b"ID3" else 0)
    return bool(re.search(b"Xing|Info", file.read(64)))


@functools.cache
def _filters() -> np.ndarray:
    """Returns bins×bands: triangles of sum 1, evenly spaced on the scale mel = 2595 log₁₀(1 + Hz / 700)."""
    edges = 700 * (np.geomspace(1, 1 + RATE / 2 / 700, BANDS + 2) - 1)
    bins = fft.rfftfreq(_WINDOW, 1 / RATE)
    triangles = np.stack([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)], 1)
    return (triangles / triangles.sum(axis=0)).astype(np.float32)


def log_mel(wave: np.ndarray) -> np.ndarray:
    """Returns frames×`BANDS`: the natural logarithm of each band's power, for a wave at `RATE`."""
    wave = np.pad(wave, (0, max(0, _WINDOW - len(wave))))
    frames, window = np.lib.stride_tricks.sliding_window_view(wave, _WINDOW)[::_HOP], np.hanning(_WINDOW + 1)
    blocks = (frames[first : first + _BLOCK_FRAMES] for first in range(0, len(frames), _BLOCK_FRAMES))
    powers = [np.abs(fft.rfft(block * window[:-1])) ** 2 @ _filters() for block in blocks]
    return np.log(np.concatenate(powers) + _FLOOR).astype(np.float32)


def shortened(frames: np.ndarray, most: int) -> np.ndarray:
    """Averages neighbouring frames, if there are more than `most`."""
    if len(frames) <= most:
        return frames
    edges = np.arange(most + 1) * len(frames) // most
    return np.add.reduceat(frames, edges[:-1], dtype=np.float32) / np.diff(edges)[:, None].astype(np.float32)
