"""A GGUF as a model. llama.cpp resolves its vocabulary and defines its ids."""
