"""Rendering text as coverage masks."""

import threading
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

# Pillow's default font has little beyond ASCII. Linux, Windows and macOS have one of these.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "arial.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Arial Unicode.ttf",
)
_MAX_CHARACTERS = 80
_HALF_LINE_HEIGHT, _BASELINE = 0.62, 0.95  # in font sizes
_NONCHARACTER = "\U0010ffff"
_font_lock = threading.Lock()  # a FreeType face serves one thread at a time


def render_text(text: str, size: int) -> NDArray[np.uint8]:
    """Return the coverage, 0 to 255, of one line of text. Its sides are even, for 4:2:0 planes."""
    words = [_render_word(word, size) for word in text[:_MAX_CHARACTERS].split()]
    return np.concatenate([*words, _render_word("", size)], axis=1)


@lru_cache(maxsize=2048)
def _render_word(word: str, size: int) -> NDArray[np.uint8]:
    """Render a space and `word`. Labels repeat a few words, and rendering one takes 0.1 ms."""
    word = "".join(character if character.isprintable() else "?" for character in word)
    with _font_lock:
        font = _select_font(word, size)
        space = max(2, size // 4)
        width = space + round(font.getlength(word))
        mask = Image.new("L", (width + width % 2, 2 * round(size * _HALF_LINE_HEIGHT)))
        ImageDraw.Draw(mask).text((space, round(size * _BASELINE)), word, 255, font, anchor="ls")
    return np.asarray(mask)


def _select_font(word: str, size: int) -> ImageFont.FreeTypeFont:
    default_font = _load_font(None, size)
    assert default_font
    if word.isascii():
        return default_font
    for name in _SYSTEM_FONTS:
        if font := _load_font(name, size):
            missing_glyph = bytes(font.getmask(_NONCHARACTER))
            if all(bytes(font.getmask(character)) != missing_glyph for character in word):
                return font
    return default_font


@cache
def _load_font(name: str | None, size: int) -> ImageFont.FreeTypeFont | None:
    try:
        font = ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    except OSError:
        return None
    return font if isinstance(font, ImageFont.FreeTypeFont) else None
