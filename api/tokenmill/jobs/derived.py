"""The fields of every job that reads datasets as one, and writes a dataset."""

from tokenmill.jobs import shared
from tokenmill.jobs.base import FolderSpec
from tokenmill.jobs.fields import Location, Locations, declare

SOURCES = "finished datasets, which are read as one"


class DerivedSpec(FolderSpec):
    sources: Locations = declare(SOURCES, kw_only=False, metavar="DIR", in_plan="content")
    out: Location = declare(shared.OUT, metavar="DIR", in_plan="no")
