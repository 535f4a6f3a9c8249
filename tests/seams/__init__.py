"""Random pipelines of jobs, each held to a slow and obvious model over Python lists.

`steps/` has the model of each step, `pipeline.py` draws and runs the jobs, and `checks.py` and `exports.py` read what
they wrote through every public interface. A failure prints its pipeline as commands. To run one seed:

    pytest -m "" "tests/seams/test_pipelines.py::test_pipeline[17]"
"""
