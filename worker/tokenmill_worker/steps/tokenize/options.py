"""Refuses options that would have no effect, since their user expects one."""

from tokenmill.errors import UsageError
from tokenmill.jobs import DatasetSpec
from tokenmill.wording import option
from tokenmill_worker.steps.tokenize import splitting


def check_options(spec: DatasetSpec) -> None:
    spec.check()
    _check_kind_of_document(spec)
    split = option("overlong", "split")
    if spec.overlong != "drop" and spec.max_length is None:
        raise UsageError(f"{option('overlong')} needs {option('max_length')}.")
    if spec.overlap and spec.overlong != "split":
        raise UsageError(f"{option('overlap')} needs {split}.")
    if spec.overlong == "split" and (taken := set(spec.keep) & set(splitting.COLUMNS)):
        raise UsageError(f"{split} writes a column {min(taken)} of its own. Leave it out of {option('keep')}.")
    if spec.eos_token is not None and not spec.append_eos and spec.format in (None, "npy", "parquet", "jsonl"):
        raise UsageError(
            f"{option('eos_token')} needs {option('append_eos', True)}, "
            f"or a {option('format')} that puts a delimiter between documents."
        )
    if spec.count and spec.format:
        raise UsageError(f"{option('count', True)} writes no tokens, so it takes no {option('format')}.")
    if spec.format:
        from tokenmill_worker.exporters import check_format

        check_format(spec.format, has_mask=spec.chat, has_columns=bool(spec.keep))


def _check_kind_of_document(spec: DatasetSpec) -> None:
    chat = option("chat", True)
    for_text = {
        option("append_eos", True): spec.append_eos,
        option("parse_special", True): spec.parse_special,
        option("text_field"): spec.text_field != "text",
        option("split_text"): spec.split_text,
        option("overlong", "split"): spec.overlong == "split",
    }
    for_chats = {
        option("answer"): spec.answer,
        option("messages_field"): spec.messages_field is not None,
        option("chat_template"): spec.chat_template is not None,
        option("template_vars"): spec.template_vars,
    }
    for name, is_given in (for_text if spec.chat else for_chats).items():
        if is_given:
            raise UsageError(f"{name} is for plain text, not for {chat}." if spec.chat else f"{name} needs {chat}.")
