"""Enumerate the files of a data set, so that no command overwrites one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from darkcl.datasets.annotations import voc_layout
from darkcl.datasets.class_names import find_label_names_files, find_split_names_file
from darkcl.datasets.labels import find_label_file
from darkcl.datasets.sources import DatasetSource
from darkcl.datasets.split_listing import SplitListing
from darkcl.errors import FormatError

_ALL_SPLITS = ("train", "valid", "test", "difficult")


def iterate_input_files(source: DatasetSource) -> Iterator[Path]:
    """Yield every existing file that `source` names, in any split. A file may repeat."""
    metadata_paths = [source.path, source.names_path, *source.metadata_paths]
    yield from filter(Path.is_file, filter(None, [*metadata_paths, find_split_names_file(source)]))
    for split in _ALL_SPLITS:
        with suppress(FormatError):  # a split that the command does not read may be missing
            yield from filter(Path.is_file, source.find_split_paths(split))
            if listing := source.list_images(split):
                samples = [
                    (path, label_file.path)
                    for path in listing.paths
                    if (label_file := find_label_file(path))
                ]
                yield from listing.paths + listing.duplicates + listing.files
                yield from _iterate_voc_files(source, listing)
                yield from (Path(label_path) for _, label_path in samples)
                yield from filter(None, find_label_names_files(source, samples).values())


def _iterate_voc_files(source: DatasetSource, listing: SplitListing) -> Iterator[Path]:
    xml_paths = list(voc_layout.pair_xml_files(listing.paths).values())
    xml_paths += voc_layout.list_unpaired_xml_files(listing.directories, xml_paths)
    yield from xml_paths
    if xml_paths and (label_map_path := voc_layout.find_label_map(source.root, xml_paths[0])):
        yield label_map_path
