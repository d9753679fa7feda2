"""Pascal VOC's XML. Corners are taken as they are written, with no shift of one pixel."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from reground.errors import InputError, blaming
from reground.formats.annotations.record import Annotated, image_size
from reground.formats.files import read_bytes


def read_voc(path: Path) -> Annotated:
    data = read_bytes(path)
    with blaming(path):
        try:
            root = ElementTree.fromstring(data.lstrip())
        except (ParseError, DefusedXmlException, ValueError) as error:
            raise InputError(f"The XML cannot be read: {error}. Mend it there.") from None
        if root.tag != "annotation":
            raise InputError(f"It holds <{root.tag}>, and Pascal VOC has <annotation>. Export it as VOC.")
        size = image_size(_text(root, "size/width"), _text(root, "size/height"))
        image = Annotated((root.findtext("filename") or path.stem).strip(), size)
        for position, thing in enumerate(root.findall("object"), 1):
            with blaming(f"Object {position}"):
                corners = [_text(thing, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
                image.add(_text(thing, "name"), corners)
    return image


def _text(element: Element, path: str) -> str:
    if (text := element.findtext(path)) is None:
        raise InputError(f"It lacks <{path}>, which Pascal VOC needs.")
    return text
