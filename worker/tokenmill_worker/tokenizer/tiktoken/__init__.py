"""A tiktoken encoding as a model. tiktoken is optional, so only `loading` imports it, and only when it is named.

loading      from a name or an object to the model
model        its vocabulary, fingerprint and engines
engine       tiktoken itself, which defines the ids
translation  an encoding in the form that the core takes
"""
