"""Open HEIF (HEIC) files through pillow-heif, without registering it as a Pillow plugin."""

import os

from PIL import Image
from pillow_heif import HeifImageFile, is_supported


class _PrimaryImageFile(HeifImageFile):
    """The primary image of a file. libheif joins grid tiles and applies `irot` and `imir`.

    The EXIF orientation only repeats those boxes, so pillow-heif resets it to 1.
    """

    @property
    def is_animated(self) -> bool:
        """Further images, such as those of a burst, are not frames of a video."""
        return False

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> None:
        """Never substitute the embedded thumbnail, which would hide damage to the image."""


def open_heif_image(path: str | os.PathLike[str]) -> Image.Image | None:
    """Read the header, or return None if the file does not have a HEIF signature."""
    if not is_supported(os.fspath(path)):
        return None
    return _PrimaryImageFile(os.fspath(path))  # type: ignore[no-untyped-call]
