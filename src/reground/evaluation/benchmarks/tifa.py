"""TIFA v1.0 (Hu et al., 2023): the share of questions about a prompt that its image answers rightly."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, find_file, percentages, reading, share
from reground.evaluation.benchmarks.keywords import keyword
from reground.formats.files import read_records
from reground.spec.scene import Scene, tidy_text
from reground.spec.values import quoted


class Question(NamedTuple):
    question: str
    choices: list[str]
    answer: str
    element_type: str


def load(data: Path | None) -> Benchmark[list[Question]]:
    path, questions = find_file(data, "tifa_v1.0_question_answers.json", "*question_answers.json"), defaultdict(list)
    with reading(path):
        for record in read_records(path):
            questions[record["id"], tidy_text(record["caption"])].append(_question(record))
        cases = [Case(str(key), Scene(prompt=caption), (), asked) for (key, caption), asked in questions.items()]
    return Benchmark(cases, percentages, _score, has_layouts=False, needs=("answers",))


def _question(record: dict[str, Any]) -> Question:
    question, choices, answer, kind = (record[key] for key in Question._fields)
    if not question or not isinstance(choices, list) or answer is None:
        raise InputError(f"A record of {quoted(record['id'])} lacks its question, list of choices or answer. Mend it.")
    choices = [tidy_text(str(choice)) for choice in choices]
    # A judge answers with one of the choices, as it is spelt there.
    right = next((choice for choice in choices if keyword(choice) == keyword(str(answer))), answer)
    return Question(tidy_text(question), choices, answer if answer in choices else right, keyword(kind))


def _score(case: Case[list[Question]], evidence: Evidence) -> Tally:
    """The score is a mean over prompts. Those by type pool the questions."""
    right = defaultdict(list)
    for question, choices, answer, kind in case.truth:
        right[kind].append(evidence.answer(question, choices) == answer)
    tally = share("tifa", sum(map(sum, right.values())) / len(case.truth))
    for kind, answers in right.items():
        tally |= share(f"tifa {kind}", sum(answers), len(answers))
    return tally
