"""The model of each step that writes a dataset. A new step is a module here, and a name in `STEPS`.

`draw(scene)` gives a random `Job`. `model(job, written)` gives the `Dataset` that the job must write, or
raises `RefusedError`. A model follows the manual, not its step's code.
"""

from tests.seams.steps import decontaminate, dedup, embed, filter, mix, score, strip, tokenize

_MODULES = (tokenize, filter, dedup, decontaminate, strip, mix, score, embed)
STEPS = {step.__name__.rpartition(".")[2]: step for step in _MODULES}
