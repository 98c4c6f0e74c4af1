"""Pair the classes of a data set with those of a model."""

import logging
from collections.abc import Sequence

from darkcl.datasets.class_names import UNMATCHED, has_real_names, match_names
from darkcl.datasets.dataset import Dataset
from darkcl.errors import FormatError
from darkcl.model.model import Model

log = logging.getLogger("darkcl")

_MAX_LISTED_NAMES = 20


def pair_classes(dataset: Dataset, model: Model) -> Sequence[int] | None:
    """Return the model's class id for each class of `dataset`, or None to pair equal ids."""
    heads, data_names, model_names = model.session.graph.heads, dataset.names, model.names
    class_ids = match_names(data_names, model_names)
    if dataset.has_named_labels:
        _check_name_pairs(data_names, model_names, class_ids)
        _log_unpaired_classes(data_names, model_names, class_ids)
        return class_ids
    if class_ids == list(range(len(model_names))) or (heads and heads[-1].class_map):
        return None
    unmatched = [index for index, class_id in enumerate(class_ids) if class_id == UNMATCHED]
    are_both_named = dataset.has_names and has_real_names(model_names)
    have_equal_counts = len(data_names) == len(model_names)
    is_reordered = any(class_id not in (i, UNMATCHED) for i, class_id in enumerate(class_ids))
    # If every shared name has the same id on both sides, the other classes were only renamed.
    is_renamed = unmatched and have_equal_counts and not (are_both_named and is_reordered)
    if dataset.has_names and len(unmatched) < len(data_names) and not is_renamed:
        log.info("The model has other classes than the data, so they are matched by name.")
        if unmatched:
            _log_unpaired_classes(data_names, model_names, class_ids)
        return class_ids
    if len(data_names) > len(model_names) or (are_both_named and not have_equal_counts):
        raise FormatError(
            f"the model's {len(model_names)} classes ({', '.join(model_names[:3])} ...) are not "
            f"the data's {len(data_names)} ({', '.join(data_names[:3])} ...); "
            "choose a model with --model"
        )
    if are_both_named:
        log.warning(
            "The data and the model name these classes differently; they are paired by id: %s",
            _join_names([f"{data_names[i]} = {model_names[i]}" for i in unmatched]),
        )
    return None


def _check_name_pairs(
    data_names: Sequence[str], model_names: Sequence[str], class_ids: Sequence[int]
) -> None:
    """Raise FormatError if pairing by name gives no meaningful score."""
    if set(class_ids) == {UNMATCHED}:
        raise FormatError(
            f"none of the data's classes ({_join_names(data_names)}) is among the model's "
            f"({_join_names(model_names)}). Choose a model with --model, or give its classes "
            "the data's names with --names"
        )
    names_by_id: dict[int, str] = {}
    for name, class_id in zip(data_names, class_ids, strict=True):
        if class_id != UNMATCHED and (other := names_by_id.setdefault(class_id, name)) != name:
            raise FormatError(
                f"the data's classes {other!r} and {name!r} both match the model's "
                f"{model_names[class_id]!r}; use one spelling"
            )


def _log_unpaired_classes(
    data_names: Sequence[str], model_names: Sequence[str], class_ids: Sequence[int]
) -> None:
    paired_ids = set(class_ids)
    unused = [name for index, name in enumerate(model_names) if index not in paired_ids]
    if missing := [name for name, i in zip(data_names, class_ids, strict=True) if i == UNMATCHED]:
        log.warning(
            "The model lacks these classes, which score 0: %s. Its unpaired classes: %s",
            _join_names(missing),
            _join_names(unused) or "none",
        )
    elif unused:
        log.info("The data lacks these classes, which are not scored: %s", _join_names(unused))


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (" ..." if names[_MAX_LISTED_NAMES:] else "")
