"""Assign subset names, such as `instances_val2017` or `Train`, to the splits."""

import re
from collections.abc import Collection

from darkcl.datasets.layout import SPLIT_NAMES

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>{})|(?P<test>test|testing)|(?P<valid>{}))(?![a-z])".format(
        "|".join(SPLIT_NAMES["train"]), "|".join(SPLIT_NAMES["valid"])
    )
)


def classify_subset(name: str) -> str | None:
    """Return `train`, `valid` or `test` if a word in `name` denotes it."""
    matches = list(_SPLIT_WORD.finditer(name.lower()))
    return matches[-1].lastgroup if matches else None


def assign_subsets(names: Collection[str]) -> dict[str, list[str]]:
    """Return the subsets of `train` and, if there are others, of `valid`."""

    def select_names(subset_type: str | None) -> list[str]:
        return [name for name in names if classify_subset(name) == subset_type]

    train = select_names("train") or select_names(None)
    valid = select_names("valid") or select_names("test")
    return {"train": train, "valid": valid} if train and valid else {"train": train or valid}
