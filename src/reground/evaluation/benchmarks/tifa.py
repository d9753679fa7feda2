"""TIFA v1.0 (Hu et al., 2023): the share of questions about a prompt that its image answers rightly."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, find_file, percentages, reading, share
from reground.formats.files import read_records
from reground.spec.scene import Scene


class Question(NamedTuple):
    question: str
    choices: list[str]
    answer: str
    element_type: str


def load(data: Path | None) -> Benchmark[list[Question]]:
    path, questions = find_file(data, "tifa_v1.0_question_answers.json", "*question_answers.json"), defaultdict(list)
    with reading(path):
        for record in read_records(path):
            questions[record["id"], record["caption"]].append(Question(*(record[key] for key in Question._fields)))
        cases = [Case(str(key), Scene(prompt=caption), (), asked) for (key, caption), asked in questions.items()]
    return Benchmark(cases, percentages, _score, has_layouts=False, needs=("answers",))


def _score(case: Case[list[Question]], evidence: Evidence) -> Tally:
    """The score is a mean over prompts. Those by type pool the questions."""
    right = defaultdict(list)
    for question, choices, answer, kind in case.truth:
        right[kind].append(evidence.answer(question, choices) == answer)
    tally = share("tifa", sum(map(sum, right.values())) / len(case.truth))
    for kind, answers in right.items():
        tally |= share(f"tifa {kind}", sum(answers), len(answers))
    return tally
