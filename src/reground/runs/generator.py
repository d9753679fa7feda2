"""The worker that makes the images of a `Generation`."""

from collections.abc import Callable, Iterator, Sequence

from reground.engine.job import Job
from reground.errors import InputError, blaming
from reground.formats.images import read_record, write_image
from reground.formats.record import Record
from reground.result import Result
from reground.runs.chunk import Chunk, Entry
from reground.runs.generation import GenerationSpec, Target
from reground.runs.identity import digest
from reground.runs.worker import Worker
from reground.spec.rasters import is_whole, read_rgb
from reground.verification.checking import check_image
from reground.verification.report import Verification


class GenerationWorker(Worker[GenerationSpec]):
    on_steps: Callable[[int], object] | None = None

    def jobs(self, chunk: Chunk) -> dict[int, Job]:
        entries, jobs = chunk.entries(), {}
        for index in (index for index in chunk.indices if index not in entries):
            with blaming(self.config.targets[index].place):
                jobs[index] = self.pipeline.prepare(self.config.targets[index].scene, self.config.settings, index)
        return jobs

    def check(self, chunks: Sequence[Chunk]) -> tuple[dict[int, Entry], int, list[str]]:
        """Refuse what cannot be made. Gives entries for unrecorded images, the steps of the others, and warnings."""
        found, steps, warnings = {}, 0, list[str]()
        for index, job in (pair for chunk in chunks for pair in self.checked_jobs(chunk).items()):
            target = self.config.targets[index]
            if self._is_there(target):
                self._check_file(target, job)
                # Attention maps come only from sampling again.
                if "attention" not in self.config.extras or target.beside("attention").exists():
                    found[index] = self._entry(target, job, self._verify_file(target, job))
                    continue
            steps += job.settings.steps
            warnings += map(target.about, job.warnings)
        return found, steps, warnings

    def sample(self, jobs: Sequence[Job]) -> Iterator[Result]:
        attention = "attention" in self.config.extras
        return self.pipeline.run(jobs, batch_size=len(jobs), attention=attention, progress=self.on_steps)

    def keep(self, chunk: Chunk, index: int, result: Result) -> Entry:
        spec, target = self.config, self.config.targets[index]
        if is_new := not self._is_there(target):
            if result.flagged:
                return self._entry(target, result, result.verification) | {"file": None, "flagged": True}
            result.save(target.path, overwrite=spec.overwrite, embed_pictures=spec.embed_pictures)
        for kind in spec.extras:
            if is_new or not target.beside(kind).exists():
                extra = result.overlay() if kind == "overlay" else result.attention_overlay()
                write_image(extra, target.beside(kind), overwrite=spec.overwrite or bool(spec.folder))
        return self._entry(target, result, result.verification if is_new else self._verify_file(target, result))

    def _is_there(self, target: Target) -> bool:
        return bool(self.config.folder) and not self.config.overwrite and target.path.exists()

    def _check_file(self, target: Target, job: Job) -> None:
        if not is_whole(target.path):
            raise InputError(
                f"{target.path} is cut short, or is no image. Delete it, or have it replaced.", "overwrite"
            )
        try:
            record = read_record(target.path)
        except InputError:
            raise target.made_otherwise() from None
        # A size that was left open may have been chosen otherwise by an earlier release.
        sides = {side: getattr(record.settings, side) for side in ("width", "height")}
        settings = job.settings.replace(
            **{side: sides[side] for side in sides if not getattr(self.config.settings, side)}
        )
        if not record.is_of(Record.of(job.scene, settings, self.pipeline.model.source)):
            raise target.made_otherwise()

    def _verify_file(self, target: Target, made: Job | Result) -> Verification | None:
        if not made.settings.verify:
            return None
        return check_image(read_rgb(target.path), made.scene, self.pipeline.detector, made.settings)

    def _entry(self, target: Target, made: Job | Result, report: Verification | None) -> Entry:
        return {
            "file": f"../{target.path.name}" if self.config.folder else str(target.path.absolute()),
            "scene": digest(target.scene),
            "seed": made.seed,
            "flagged": False,
            "warnings": made.warnings,
            "settings": made.settings.model_dump(mode="json"),
        } | ({"verification": report.to_dict()} if report else {})
