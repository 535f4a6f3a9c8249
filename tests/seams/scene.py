"""What a step draws its next job from."""

import random
from collections.abc import Callable
from typing import Any

from tests.seams.corpora import Writer
from tests.seams.model import Dataset, Files, Job, are_alike
from tests.seams.vocabularies import Vocabulary


class Scene:
    """Most datasets of a pipeline share one `style` of tokenizing, so that they can be read as one."""

    def __init__(
        self,
        chance: random.Random,
        root: str,
        vocabularies: dict[str, Vocabulary],
        run: Callable[[Job], Dataset | None],
    ) -> None:
        self._run = run
        self.chance, self.vocabularies = chance, vocabularies
        self.datasets: list[Dataset] = []
        self._root, self._folders = root, 0
        self.is_remote = root.startswith("s3://")
        self._writer = Writer(chance)
        self.style = self.new_style()

    def new_style(self, *, may_chat: bool = True) -> dict[str, Any]:
        vocabulary = self.chance.choice(list(self.vocabularies.values()))
        if may_chat and vocabulary.turn and self.sometimes(0.4):
            return {"model": vocabulary, "chat": True}
        style = {"model": vocabulary} | self.some(0.25, add_special=False, append_eos=True)
        return style | ({"eos_token": vocabulary.eos_text} if "append_eos" in style and not vocabulary.has_eos else {})

    def new_folder(self, name: str) -> str:
        self._folders += 1
        return f"{self._root}/{self._folders}-{name}"

    def new_files(self, *, is_chat: bool) -> Files:
        return self._writer.files(self.new_folder("files"), is_chat=is_chat)

    def new_test_set(self) -> Dataset:
        """Single sentences, many of which the pipeline's texts hold."""
        files = self._writer.files(self.new_folder("items"), is_chat=False, is_short=True)
        return self._run(Job("tokenize", [files], self.new_style(may_chat=False) | {"max_rejects": 10}))

    def sometimes(self, share: float) -> bool:
        return self.chance.random() < share

    def some(self, share: float, **options: Any) -> dict[str, Any]:
        """Each of these options with that chance."""
        return {name: value for name, value in options.items() if self.sometimes(share)}

    def inputs(self, more: float = 0.3) -> list[Dataset]:
        """Usually the latest dataset, with others beside it at the chance `more`. Now and then they do not match."""
        first = self.datasets[-1] if self.sometimes(0.8) else self.chance.choice(self.datasets)
        chosen = [first]
        while len(chosen) < 3 and self.sometimes(more):
            others = [each for each in self.datasets if are_alike(each, first) or self.sometimes(0.2)]
            chosen.append(self.chance.choice(others))
        return chosen
