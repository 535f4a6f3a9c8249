from tokenmill.jobs.derived import DerivedSpec
from tokenmill.jobs.fields import declare


class FilterSpec(DerivedSpec, tag="filter"):
    """Keep the documents for which an SQL condition is true."""

    where: str = declare("a condition on length, text and the columns", metavar="SQL")
