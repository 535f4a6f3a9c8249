"""The export job: a finished dataset, shuffled, split and packed as asked, in a layout that a trainer reads."""

from tokenmill_worker.steps.export.stages import advance, run, run_whole

__all__ = ["advance", "run", "run_whole"]
