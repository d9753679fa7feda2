"""Moved to `images` and `record`. This goes once its importers have followed."""

from reground.formats.images import CHUNK, parse_record, read_record
from reground.formats.images import check_image_path as check_png_path
from reground.formats.images import write_image as write_png
from reground.formats.record import Record

__all__ = ["CHUNK", "Record", "check_png_path", "parse_record", "read_record", "write_png"]
