"""Leaves a chat's last message open, for the model to go on with.

As in transformers, the message gets a mark at its end, and the rendered chat is cut where the mark stands.
"""

from dataclasses import replace

from tokenmill.documents import Chat
from tokenmill.errors import InputError
from tokenmill_worker.tokenizer.chat.renderer import Rendered

# The space shows whether the template trims a message.
_MARK = "TOKENMILL_CONTINUES_HERE "


def with_mark(chat: Chat) -> Chat:
    if chat.add_generation_prompt:
        raise InputError(
            "the chat has both continue_final_message and add_generation_prompt, which starts a new message. "
            "Leave one of them out"
        )
    *earlier, last = chat.messages
    content = last["content"]
    if isinstance(content, str):
        content += _MARK
    elif content:
        content = [*content[:-1], content[-1] | {"text": content[-1]["text"] + _MARK}]
    else:
        raise InputError('the last message has no text to continue. Give it a "content"')
    return Chat([*earlier, last | {"content": content}], chat.tools)


def cut_at_mark(rendered: Rendered) -> Rendered:
    data, found, after = rendered.data.rpartition(_MARK.rstrip().encode())
    if not found:
        raise InputError("the chat template leaves out the last message, so it cannot be continued")
    if not after.startswith(b" "):
        data = data.decode().rstrip().encode()
    trusted, masked = ([min(place, len(data)) for place in places] for places in (rendered.trusted, rendered.masked))
    return replace(rendered, data=data, trusted=trusted, masked=masked)
