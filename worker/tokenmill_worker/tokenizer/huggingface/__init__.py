"""A Hugging Face tokenizer as a model. The `tokenizers` library defines its ids.

files        tokenizer.json and the settings and chat templates beside it
settings     the tokens that those settings name and add
library      `tokenizers` 0.x and 1.x behind one face
engine       the reference engine
helper       that engine in another process, so that its loading holds up no other thread
aligning     the rules by which its tokens are laid on a text
trimming     a quick start for the library, when it has only a few documents to tokenize
vocabulary   the file's tokens as a `Vocabulary`
translation  the file as the core takes it, if it has every step
screen       which documents the core must leave to the library
"""
