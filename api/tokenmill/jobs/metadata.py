from tokenmill.jobs.base import LongSpec
from tokenmill.jobs.fields import Location, Locations, declare


class MetadataFolderSpec(LongSpec, tag="metadata-folder"):
    """Write a JSON file for each model in some folders."""

    sources: Locations = declare("GGUF files, or folders or patterns of them", kw_only=False, in_plan="content")
    out: Location = declare("the folder that mirrors them", in_plan="no")
