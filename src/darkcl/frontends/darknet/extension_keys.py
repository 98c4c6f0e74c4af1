"""darkcl's own training keys, which are valid only in comments of the form `#darkcl key=value`."""

from collections.abc import Iterator

from darkcl.frontends.darknet.cfg import Cfg, Section
from darkcl.utils.text import quote_text

EXTENSION_KEYS = (
    "recipe",
    "zoom",
    "mosaic_share",
    "mixup_share",
    "mixing_until",
    "turn",
    "grey",
    "contrast",
)


def find_misplaced_extension_keys(cfg: Cfg) -> Iterator[tuple[Section, str, str]]:
    """Yield (section, key, message) for each extension key written as an ordinary key."""
    for section in (cfg.net, *cfg.layers):
        for key, entry in section.entries.items():
            if key in EXTENSION_KEYS:
                valid_line = quote_text(f"#darkcl {key}={entry.value}")
                message = f"{key} is not a key of [{section.name}]; write the line as {valid_line}"
                yield section, key, message
