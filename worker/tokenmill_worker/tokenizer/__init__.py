"""A model as a tokenizer: its vocabulary, engines, special tokens, chats and audit."""
