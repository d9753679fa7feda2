"""Planning a file of prompts. Each plan is stored as it comes, so that no later failure loses it."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from reground.errors import InputError, NoLayoutError, PlanningError, blaming
from reground.formats.files import check_suffix, check_writable, read_bytes, read_json, read_text, write_json
from reground.formats.scene_lines import write_scene_lines
from reground.formats.scenes import scene_json
from reground.planning.plan import Plan
from reground.planning.planner import Planner, unplanned
from reground.runs.folder import Shard, claim_folder, working
from reground.spec.scene import Scene

MOST_FAILURES = 3  # in a row, of the server itself

Prompts = Mapping[str, str]  # by the file and line that messages should name


def read_prompts(path: Path) -> Prompts:
    """All are checked before the first is paid for."""
    lines = enumerate(read_text(path).split("\n"), 1)
    prompts = {f"{path}, line {number}": line.strip() for number, line in lines if line.strip()}
    if not prompts:
        raise InputError(f"{path} has no prompts. Write one on each line.")
    for place, prompt in prompts.items():
        with blaming(place):
            unplanned(prompt)
    return prompts


def plan_each(planner: Planner, prompts: Prompts) -> Iterator[tuple[str, Plan | PlanningError]]:
    """Goes on past a prompt that fails, and ends early if the server keeps failing."""
    failures = 0
    for place, prompt in prompts.items():
        outcome: Plan | PlanningError
        try:
            outcome = planner.plan(prompt)
        except PlanningError as error:
            outcome = error
        yield place, outcome
        failures = 0 if isinstance(outcome, Plan | NoLayoutError) else failures + 1
        if failures == MOST_FAILURES:
            return


class StoredPlans:
    """A file for each plan, named for its prompt, so that other lines can be reworded or added between runs."""

    def __init__(self, folder: Path, prompts: Prompts) -> None:
        self.folder, self._paths, self._plans, repeats = folder, dict[str, Path](), dict[str, Plan](), Counter[str]()
        self.earlier_models = Counter[str]()  # the number of plans that each made in earlier runs
        for place, prompt in prompts.items():
            repeats[prompt] += 1
            path = self._paths[place] = folder / f"{_digest(prompt.encode())}-{repeats[prompt]}.json"
            if path.exists():
                stored = read_json(path)
                self._plans[place] = Plan(Scene(**stored["scene"]), tuple(stored["repairs"]))
                self.earlier_models[stored["model"]] += 1

    @property
    def plans(self) -> dict[str, Plan]:
        """In the order of the prompts."""
        return {place: self._plans[place] for place in self._paths if place in self._plans}

    def add(self, place: str, plan: Plan, model: str) -> None:
        write_json(self._paths[place], {"scene": scene_json(plan.scene), "repairs": plan.repairs, "model": model})
        self._plans[place] = plan


@contextmanager
def storing_plans(output: Path, prompts: Prompts, *, overwrite: bool) -> Iterator[StoredPlans]:
    """However the block ends, `output` gets the plans so far. Their folder beside it stays until they are complete."""
    check_suffix(output, ".jsonl")
    folder = output.with_suffix(".plans")

    def receipt() -> Path:
        return folder / f"{_digest(read_bytes(output))}.written"

    def may_replace() -> bool:
        """An earlier run's output may be replaced, unless the user has changed it."""
        return overwrite or (output.is_file() and receipt().exists())

    check_writable(output, overwrite=may_replace())
    claim_folder(folder, {"command": "plan"})
    spent = False
    try:
        with working(folder, Shard()):
            store = StoredPlans(folder, prompts)
            try:
                yield store
            finally:
                if plans := store.plans:
                    write_scene_lines(output, [plan.scene for plan in plans.values()], overwrite=may_replace())
                    receipt().touch()
                spent = len(plans) == len(prompts) or not any(folder.glob("*-*.json"))
    finally:
        if spent:  # removed once its lock is closed, as Windows requires
            shutil.rmtree(folder)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
