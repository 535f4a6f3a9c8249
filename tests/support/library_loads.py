"""For `site_environment`: a process says on stderr whenever it loads a tokenizer.json into the library."""

import sys

LOADED = "The library loaded a file."


def install() -> None:
    from tokenmill_worker.tokenizer.huggingface.library import Library

    load = Library.__init__

    def announce(self: Library, json: bytes, **options: bool) -> None:
        load(self, json, **options)
        print(LOADED, file=sys.stderr, flush=True)

    Library.__init__ = announce
