"""DrawBench's counting and positional prompts (Saharia et al., 2022), under the rules of HRS without its levels."""

from collections import Counter
from pathlib import Path

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark, Case, find_file, reading
from reground.evaluation.benchmarks.hrs import counting_benchmark, relation_benchmark
from reground.evaluation.benchmarks.keywords import keyword
from reground.formats.files import read_json
from reground.formats.tables import read_table
from reground.spec.boxes import Relation, RelationKind
from reground.spec.scene import Scene, tidy_text
from reground.spec.values import quoted

WORDS: dict[str, RelationKind] = {
    "on top of": "above",
    "underneath": "below",
    "left of": "left of",
    "right of": "right of",
}


def load_counting(data: Path | None) -> Benchmark:
    labelled = _labelled(data, "Counting", "labels_counting.json")
    return counting_benchmark(
        [
            Case(str(at), Scene(prompt=prompt), tuple(Counter(labels)), dict(Counter(labels)))
            for at, (prompt, labels) in enumerate(labelled)
        ]
    )


def load_spatial(data: Path | None) -> Benchmark:
    cases = []
    for at, (prompt, labels) in enumerate(_labelled(data, "Positional", "labels_spatial.json")):
        kind = next((kind for words, kind in WORDS.items() if words in prompt), None)
        if kind is None or len(labels) != 2:
            raise InputError(f"{quoted(prompt)} needs two labels and one of the relations {', '.join(WORDS)}.")
        cases.append(Case(str(at), Scene(prompt=prompt), tuple(labels), [[[Relation(0, kind, 1)]]]))
    return relation_benchmark(cases)


def _labelled(data: Path | None, category: str, file: str) -> list[tuple[str, list[str]]]:
    rows, path = read_table(find_file(data, "drawbench.csv"), ("Prompts", "Category")).values(), find_file(data, file)
    with reading(path):
        labels = {tidy_text(prompt): classes for prompt, classes in read_json(path).items()}
        prompts = [tidy_text(row["Prompts"]) for row in rows if keyword(row["Category"]) == keyword(category)]
        for prompt in prompts:
            if not isinstance(labels.get(prompt), list) or not labels[prompt]:
                raise InputError(f'{quoted(prompt)} has no list of classes. Give it one, such as ["cat", "cat"].')
        return [(prompt, list(map(keyword, labels[prompt]))) for prompt in prompts]
