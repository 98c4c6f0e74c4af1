"""Number the classes of annotations, which refer to them by name."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from darkcl.datasets.annotations.records import Annotations
from darkcl.datasets.class_names import UNMATCHED, match_names, normalize_name

log = logging.getLogger("darkcl")


def order_class_names(splits: Iterable[Annotations], model_names: Sequence[str]) -> list[str]:
    """Return the declared classes in their order, and then the other used ones, sorted.

    If the model has all of them, they are in its order, so that its weights keep their meaning.
    """
    declared_names: list[str] = []
    used_names: set[str] = set()
    for annotations in splits:
        declared_names += annotations.declared_names
        used_names.update(box.class_name for box in annotations.iterate_boxes())
    names = list(dict.fromkeys([*declared_names, *sorted(used_names, key=_make_sort_key)]))
    _warn_of_similar_names(names)
    model_class_ids = match_names(names, model_names)
    if UNMATCHED in model_class_ids:
        return names
    return [name for _, name in sorted(zip(model_class_ids, names, strict=True))]


def _make_sort_key(name: str) -> tuple[float, str, str]:
    """Sort numerals by value, and other names alphabetically after them."""
    return float(name if name.isdecimal() else "inf"), name.casefold(), name


def _warn_of_similar_names(names: Sequence[str]) -> None:
    counts = Counter(map(normalize_name, names))
    if similar_names := [name for name in names if counts[normalize_name(name)] > 1]:
        log.warning(
            "These are separate classes: %s. A classes.txt with one spelling merges them.",
            ", ".join(map(repr, similar_names)),
        )
