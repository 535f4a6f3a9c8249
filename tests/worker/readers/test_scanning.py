import random

import numpy as np

from tokenmill_worker.readers.scanning import find, gather


def test_find_and_gather_agree_with_plain_loops() -> None:
    chance = random.Random(0)
    for _ in range(300):
        # Long texts and short ones are gathered in different ways.
        longest, data, starts, stops = chance.choice([3, 1000]), b"", [], []
        for _ in range(chance.randrange(5)):
            data += bytes(chance.choices(b',"', k=chance.randrange(3)))
            starts.append(len(data))
            data += bytes(chance.choices(b'ab"', [longest, longest, 2], k=chance.randrange(longest)))
            stops.append(len(data))
        array = np.frombuffer(data := data + b'"', np.uint8)
        assert find(array, b',"').tolist() == [at for at, byte in enumerate(data) if byte in b',"']
        texts = gather(array, np.array(starts, np.intp), np.array(stops, np.intp), find(array, b'"'))
        expected = [data[start:stop].replace(b'"', b"") for start, stop in zip(starts, stops, strict=True)]
        assert [texts.text(index) for index in range(len(texts))] == expected
