"""The model of each step that writes a dataset. A new step is a module here, and a row in `STEPS`.

`draw(scene)` gives a random `Job`, or None if there is nothing that it could work on. `model(job, written)` gives the
`Dataset` that the job must write, or raises `RefusedError`. A model follows the manual, not its step's code.
"""

from tests.seams.steps import dedup, embed, filter, mix, score, tokenize

STEPS = {"tokenize": tokenize, "filter": filter, "dedup": dedup, "mix": mix, "score": score, "embed": embed}
