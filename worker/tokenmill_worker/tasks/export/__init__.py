"""The export job: a finished dataset, shuffled, split and packed as asked, in a layout that a trainer reads."""

from tokenmill_worker.tasks.export.stages import begin, finish, run_shard, run_whole

__all__ = ["begin", "finish", "run_shard", "run_whole"]
