"""Chats in; ids and a mask of the assistant's tokens out.

rows        an input row, in any of its shapes, becomes a `Chat` or a plain prompt and completion
prompts     where the prompt ends, in a row that has only two whole texts
messages    roles, content parts, calls and flags, in the one form that templates take
tools       tools and result tags that a row spells already
spellings   the vocabulary's special tokens, as text
sandbox     Jinja, as transformers sets it up, with a budget
dialect     what probe chats show about a template: its headers, its ends of turn, the fields it takes
skeleton    the chat with numbered slots in place of users' text, which tells the template's bytes from theirs
markers     the tokens with which users' text could forge a turn
turns       where the assistant's turns lie in a rendered skeleton
renderer    one chat's text, with its trusted and its masked ranges
continuing  a last message that is left open
encoder     a batch of chats, tokenized and masked
small_jobs  encoders that are kept between calls, and the check of documents with trusted parts
"""

from tokenmill_worker.tokenizer.chat.encoder import ChatBatch, ChatEncoder
from tokenmill_worker.tokenizer.chat.small_jobs import SmallChats

__all__ = ["ChatBatch", "ChatEncoder", "SmallChats"]
