"""Parse XML files, with the location of each element and without entity expansion."""

from contextlib import suppress
from pathlib import Path
from typing import cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from darkcl.errors import FormatError
from darkcl.utils.text import quote_text

_PROLOG_BYTES = 4096
# For an encoding that expat lacks, the parser raises ValueError or LookupError.
_PARSER_ERRORS = (expat.ExpatError, ValueError, LookupError)


class XmlElement(Element):
    """An element that has its `location`, as FILE:LINE."""

    location: str

    def find_elements(self, path: str) -> list["XmlElement"]:
        return cast(list[XmlElement], self.findall(path))

    def get_text(self, path: str) -> str | None:
        """Return the stripped text of the first element at `path`, unless it is empty."""
        return self.findtext(path, "").strip() or None


def read_xml(path: Path) -> XmlElement:
    """Return the root element. Raises FormatError if the file is invalid or declares entities."""
    builder, parser = TreeBuilder(element_factory=XmlElement), _create_parser(path)

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        element = cast(XmlElement, builder.start(tag, attributes))
        element.location = f"{path}:{parser.CurrentLineNumber}"

    parser.StartElementHandler = start_element
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        with path.open("rb") as file:
            parser.ParseFile(file)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from error
    except _PARSER_ERRORS as error:
        raise FormatError(
            f"{path}: not valid XML: {error}. It must be well-formed, and saved as UTF-8"
        ) from None
    return cast(XmlElement, builder.close())


def read_root_tag(path: Path) -> str | None:
    """Return the tag of the root element from the start of the file, or None if there is none."""
    tags: list[str] = []
    parser = _create_parser(path)
    parser.StartElementHandler = lambda tag, _: tags.append(tag)
    with suppress(OSError, FormatError, *_PARSER_ERRORS), path.open("rb") as file:
        parser.Parse(file.read(_PROLOG_BYTES))
    return tags[0] if tags else None


def _create_parser(path: Path) -> expat.XMLParserType:
    parser = expat.ParserCreate()

    def reject_entity(name: str, *_: object) -> None:
        raise FormatError(
            f"{path}:{parser.CurrentLineNumber}: declares the entity {quote_text(name)}; "
            "XML entities are not supported"
        )

    parser.buffer_text = True
    parser.specified_attributes = True  # a DTD's defaults would be copied to every element
    parser.EntityDeclHandler = reject_entity
    return parser
