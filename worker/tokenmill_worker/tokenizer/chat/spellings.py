"""A vocabulary's special tokens, as a template writes them."""

from tokenmill_worker.tokenizer.model import Model


class Spellings:
    def __init__(self, model: Model) -> None:
        vocabulary = model.vocabulary
        spellings = {token: text.decode(errors="replace") for text, token in vocabulary.specials.items()}

        def spell(token: int | None) -> str:
            return "" if token is None else spellings.get(token) or vocabulary.piece(token).decode(errors="replace")

        self._vocabulary = vocabulary
        self.library = model.reference.name
        self.bos, self.eos = spell(vocabulary.bos), spell(vocabulary.eos)
        self.eos_is_special = vocabulary.eos in spellings
        self.stops = [spell(token) for token in vocabulary.end_of_generation]
        self.controls = [text for token, text in spellings.items() if vocabulary.is_control(token)]
        self.defined = [text for token, text in spellings.items() if not vocabulary.is_control(token)]

    def is_token(self, text: str) -> bool:
        return self._vocabulary.token_id(text) is not None
