"""Every error that a user can cause. A message names the thing, the place and the next step."""

from tokenmill.wording import as_argument, mentions, option, spell

# The advice after any stop. The very same command would wipe the progress, if it overwrites.
TO_RESUME = f"To resume, run the job again without {option('overwrite')}."


class TokenmillError(Exception):
    """The root of tokenmill's errors. `str` spells the options that it names as Python's arguments."""

    @property
    def message(self) -> str:
        """With a mark for each option, as `wording.option` makes them. Build other messages from this, not `str`."""
        return str(self.args[0]) if self.args else ""

    @property
    def fields(self) -> list[str]:
        """The options that the message names."""
        return list(dict.fromkeys(mention.field for mention in mentions(self.message)))

    def __str__(self) -> str:
        return spell(self.message, as_argument)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class UsageError(TokenmillError, ValueError):
    """An argument or option is wrong, whatever the data holds."""


class LimitError(TokenmillError):
    """A stated limit of size, nesting or rate was passed."""


class InputError(TokenmillError):
    """An input file or a document cannot be used."""


class ModelError(TokenmillError):
    """A model is missing, or cannot tokenize."""


class GGUFError(ModelError):
    """A file is not a well-formed GGUF."""


class UnknownModelError(ModelError):
    """No daemon or deployment has declared this model name."""


class AuditError(TokenmillError):
    """The native core and the model's own library gave different ids."""


class DatasetError(TokenmillError):
    """An output folder is unfinished, damaged or holds another plan."""


class StorageError(TokenmillError):
    """A file or object cannot be read or written."""


class NotFoundError(StorageError):
    """A file or object does not exist."""


class TransientError(StorageError):
    """Storage failed in a way that may pass, so the task is tried again."""


class IncompatibleWorkerError(TokenmillError):
    """This worker would write other bytes than the plan's, so it hands the task back."""


class QueueError(TokenmillError):
    """Redis cannot be reached, or refuses a request."""


class JobError(TokenmillError):
    """A job is unknown, or failed for a reason that has no class of its own."""


class JobCancelledError(JobError):
    """The job was cancelled."""


class JobTimeoutError(JobError, TimeoutError):
    """The wait for a result ended. The job goes on."""


def flatten(error: TokenmillError) -> tuple[str, str]:
    """What `revive` needs. A file name that is not UTF-8 reaches a message as lone surrogates, which cannot be sent."""
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == __name__)
    return public.__name__, error.message.encode(errors="backslashreplace").decode()


def revive(name: str, message: str) -> TokenmillError:
    """Rebuild an error that crossed a process boundary as its class name and message."""
    kind = globals().get(name)
    known = isinstance(kind, type) and issubclass(kind, TokenmillError)
    error: TokenmillError = kind(message) if kind and known else JobError(message)
    return error
