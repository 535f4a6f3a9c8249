from typing import Annotated

from msgspec import Meta

from tokenmill.errors import UsageError
from tokenmill.jobs import shared
from tokenmill.jobs.derived import DerivedSpec
from tokenmill.jobs.fields import OptionalModel, declare
from tokenmill.jobs.shared import EngineChoice, Overrides
from tokenmill.wording import option


class StripSpec(DerivedSpec, tag="strip"):
    """Take menus, footers and other repeated lines off web pages."""

    repeats: Annotated[int, Meta(ge=2)] = declare("how many different documents must hold a line", default=10)
    model: OptionalModel = declare(
        "the datasets' own model, for the changed documents (default: the one that the first names)",
        default=None,
        in_plan="content",
    )
    overrides: Overrides = declare(
        "the keys that were changed when the datasets were tokenized",
        default_factory=dict,
        flag="--set",
        metavar="KEY=VALUE",
        in_plan="content",
    )
    engine: EngineChoice = declare(shared.ENGINE, default="auto", in_plan="no")

    def check(self) -> None:
        super().check()
        shared.check_overrides(self.overrides)

    def default_model(self) -> str:
        from tokenmill import layout, storage

        if (manifest := layout.read_manifest(self.sources[0])) is None:
            raise UsageError(
                f"{storage.redact(self.sources[0])} is not a finished dataset. Check the path, "
                f"or give {option('model')} if only the workers can read it."
            )
        return str(manifest["model"])
