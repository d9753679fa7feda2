"""The folder that each variant has in an evaluation's folder. The table has a row for each, whichever run made it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from reground.errors import blaming
from reground.evaluation.variants import VariantLabeller
from reground.formats.files import read_json, write_json
from reground.formats.images import read_record
from reground.spec.rasters import is_whole
from reground.spec.settings import Settings
from reground.spec.values import Value, check_version

RECORD = "variant.json"
MOST_NAME_CHARACTERS = 80


class Variant(Value):
    """Images that the model draws under `settings`, or else pictures that another program made."""

    version: Literal[1] = 1
    position: int = 0  # in the table
    title: str | None = None  # the caller's label
    settings: Settings | None = None  # resolved
    sources: dict[str, str] = Field(default_factory=dict)  # a digest of the code of each user's method
    pictures: str | None = None  # a digest of their contents

    def identity(self, labeller: VariantLabeller) -> Any:
        return self.settings and labeller.effective(self.settings), self.sources, self.pictures

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, fields: Any) -> Any:
        return check_version(fields, 1, "The variant")


def stored_variants(folder: Path) -> dict[Path, Variant]:
    """By their folders, in the table's order."""
    variants = {}
    for child in sorted(folder.glob("*/")):
        if (child / RECORD).is_file():
            fields = read_json(child / RECORD)
            with blaming(child / RECORD):
                variants[child] = Variant(**fields)
        elif (child / "records").is_dir() and (image := next(filter(is_whole, child.glob("[0-9]" * 6 + ".png")), None)):
            variants[child] = _from_image(image)
    return dict(sorted(variants.items(), key=lambda item: item[1].position))


def _from_image(image: Path) -> Variant:
    """Release 0.1.0 named a variant's folder by a hash, and stored its settings only in the images."""
    settings, results = read_record(image).settings, image.parents[1] / "results.json"
    listed = [row["folder"] for row in read_json(results)["variants"]] if results.exists() else []
    position = [*listed, image.parent.name].index(image.parent.name)
    return Variant(position=position, settings=settings.replace(seed=(settings.seed or 0) - int(image.stem)))


def place(
    folder: Path, stored: dict[Path, Variant], wanted: Sequence[Variant], labeller: VariantLabeller
) -> list[Path]:
    """The folder of each wanted variant. A new one is named after its label, recorded, and added to `stored`."""
    names, paths = labels_of([*stored.values(), *wanted], labeller, distinct=False)[len(stored) :], []
    for variant, name in zip(wanted, names, strict=True):
        same = (path for path, old in stored.items() if old.identity(labeller) == variant.identity(labeller))
        if path := next(same, None):
            stored[path] = stored[path].replace(title=variant.title or stored[path].title)
        else:
            path = _free_path(folder, name, stored)
            stored[path] = variant.replace(position=max((old.position for old in stored.values()), default=-1) + 1)
        paths.append(path)
    for path, variant in stored.items():
        if path in paths or not (path / RECORD).exists():
            write_json(path / RECORD, variant.model_dump(mode="json", exclude_none=True))
    return paths


def _free_path(folder: Path, label: str, taken: dict[Path, Variant]) -> Path:
    name = "-".join(re.findall(r"(?:[^\W_]|(?<=\d)\.(?=\d))+", label.lower()))[:MOST_NAME_CHARACTERS].strip("-.")
    paths = (folder / ((name or "variant") + f"-{number}" * (number > 1)) for number in count(1))
    return next(path for path in paths if path not in taken and not path.exists())


def labels_of(
    variants: Sequence[Variant], labeller: VariantLabeller, current: Sequence[Variant] = (), distinct: bool = True
) -> list[str]:
    """Titles that are alike get their settings added. A row made by older code than `current` says so."""
    automatic = iter(labeller([variant.settings for variant in variants if variant.settings]))
    details = [next(automatic) if variant.settings else f"pictures {variant.pictures}" for variant in variants]
    titles = Counter(variant.title for variant in variants)
    newest = {name: digest for variant in (*variants, *current) for name, digest in variant.sources.items()}
    labels = []
    for variant, detail in zip(variants, details, strict=True):
        shared = variant.title and distinct and titles[variant.title] > 1
        label = f"{variant.title}: {detail}" if shared else variant.title or detail
        earlier = [f"earlier source {digest}" for name, digest in variant.sources.items() if digest != newest[name]]
        labels.append(", ".join([label, *earlier]))
    return labels
