"""Change the keys of a parsed cfg, and write it back with its comments."""

from darkcl.frontends.darknet.cfg import Cfg, Entry, Section
from darkcl.zoo.architectures import CfgValue, format_cfg_value


def set_key(section: Section, key: str, value: CfgValue) -> None:
    """Set `key`. Every line keeps its number, so that messages still point into the file."""
    entry, text = section.entries.get(key), format_cfg_value(value)
    if entry is None or entry.value != text:
        section.entries[key] = Entry(text, entry.line if entry else section.line)


def format_cfg(cfg: Cfg) -> str:
    """Return the cfg's original text with the changes of `set_key`."""
    lines = cfg.text.split("\n")
    for section in (cfg.net, *cfg.layers):
        for key, entry in section.entries.items():
            if entry.line == section.line:  # a new key
                lines[entry.line - 1] += f"\n{key}={entry.text}"
            elif lines[entry.line - 1].partition("=")[2].strip() != entry.text.strip():
                lines[entry.line - 1] = f"{key}={entry.text}"
    return "\n".join(lines)
