"""Edit a cfg for a run of Darknet, which has no command-line overrides."""

import re


def override_cfg_values(cfg_text: str, values: dict[str, object]) -> str:
    """Replace the value of every line that sets one of the keys of `values`."""
    for key, value in values.items():
        cfg_text = re.sub(rf"(?m)^{key} *=.*", f"{key}={value}", cfg_text)
    return cfg_text
