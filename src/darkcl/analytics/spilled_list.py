"""A list whose older items are in a temporary file, for the events of a camera."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar, cast, overload

from darkcl.utils.files import report_write_errors

BATCH_LENGTH = 2048

_Item = TypeVar("_Item")
# The items' type, and their columns by field name or, for tuples, by index.
_Batch: TypeAlias = tuple[type, dict[Any, Sequence[Any]]]


class SpilledList(Sequence[_Item]):
    """Holds tuples, or dataclass instances of one type. At most `BATCH_LENGTH` are in memory.

    The file is in `directory`, or else in the system's temporary directory. It has no name, so a
    kill leaves nothing behind. A pickled copy is a plain list.
    """

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self._file: IO[bytes] | None = None
        self._offsets = [0]  # of each stored batch, and of the end of the last
        self._tail: list[_Item] = []

    def __len__(self) -> int:
        return self._spilled_count + len(self._tail)

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[_Item]: ...
    def __getitem__(self, index: int | slice) -> _Item | list[_Item]:
        indices = range(len(self))[index]
        if isinstance(indices, int):
            return self._read_items(indices // BATCH_LENGTH)[indices % BATCH_LENGTH]
        batches = {n: self._read_items(n) for n in {each // BATCH_LENGTH for each in indices}}
        return [batches[each // BATCH_LENGTH][each % BATCH_LENGTH] for each in indices]

    def __delitem__(self, index: slice) -> None:
        """Remove the items from `index.start` on. The slice must have no stop and no step."""
        assert index.stop is None and index.step is None
        start, _, _ = index.indices(len(self))
        if start < self._spilled_count:
            self._tail = self._read_items(start // BATCH_LENGTH)
            del self._offsets[start // BATCH_LENGTH + 1 :]
        del self._tail[start - self._spilled_count :]

    def __iter__(self) -> Iterator[_Item]:
        for batch_index in range(len(self._offsets)):
            yield from self._read_items(batch_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def append(self, item: _Item) -> None:
        if len(self._tail) == BATCH_LENGTH:
            self._spill_tail()
        self._tail.append(item)

    def read_columns(self, names: Sequence[str]) -> Iterator[list[Sequence[Any]]]:
        """Yield the fields `names` of each batch, without creating the stored items."""
        for batch_index in range(len(self._offsets) - 1):
            _, columns = self._read_batch(batch_index)
            yield [columns[name] for name in names]
        if self._tail:
            yield extract_columns(self._tail, names)

    @property
    def _spilled_count(self) -> int:
        return (len(self._offsets) - 1) * BATCH_LENGTH

    def _spill_tail(self) -> None:
        data = memoryview(pickle.dumps(_split_items(self._tail)))
        with report_write_errors(self.directory or Path(tempfile.gettempdir())):
            if not self._file:
                # Unbuffered, so that a failed write cannot fail a later read.
                self._file = tempfile.TemporaryFile(buffering=0, dir=self.directory)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self._offsets[-1])
            while data:
                data = data[self._file.write(data) :]
        self._offsets.append(self._file.tell())
        self._tail = []

    def _read_batch(self, batch_index: int) -> _Batch:
        assert self._file
        start, end = self._offsets[batch_index : batch_index + 2]
        self._file.seek(start)
        batch: _Batch = pickle.loads(self._file.read(end - start))
        return batch

    def _read_items(self, batch_index: int) -> list[_Item]:
        if batch_index == len(self._offsets) - 1:
            return self._tail
        item_type, columns = self._read_batch(batch_index)
        if item_type is tuple:
            return cast(list[_Item], list(zip(*columns.values(), strict=True)))
        return list(map(item_type, *columns.values()))


def extract_columns(items: Sequence[object], names: Iterable[str]) -> list[Sequence[Any]]:
    """Return, for each of `names`, that attribute of all `items`."""
    return [list(map(attrgetter(name), items)) for name in names]


def _split_items(items: list[Any]) -> _Batch:
    if type(items[0]) is tuple:
        return tuple, dict(enumerate(zip(*items, strict=True)))
    names = [field.name for field in fields(items[0])]
    return type(items[0]), dict(zip(names, extract_columns(items, names), strict=True))
