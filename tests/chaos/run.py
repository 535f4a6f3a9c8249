"""Clients submit work without pause while faults strike. No job may fail, and no result may differ."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.chaos.faults import FAULTS, Victim
from tests.support import stripping
from tests.support.datasets import jsonl, saved
from tests.support.fleet import arrays, write_corpus
from tests.support.pages import ENGLISH
from tests.support.redis import eventually
from tokenmill import Client
from tools.llama_source import vocabulary

_OPTIONS: dict[str, Any] = {"shard_size": 30_000}
_TOTALS = ("documents", "tokens", "rejected")
# Each export's dataset and options. "uncased" has chunks whose ids do not spell their text, which is thus stored.
_EXPORTS: list[tuple[str, dict[str, Any]]] = [
    ("calm", {"format": "megatron", "shuffle": 7}),
    ("uncased", {"format": "jsonl", "shuffle": 7, "split": 0.1, "text": True}),
    ("calm", {"format": "parquet", "shuffle": 7, "pack": 256, "split": 0.1, "part_size": 100_000}),
    ("calm", {"format": "raw", "part_size": 100_000}),
    ("uncased", {"format": "parquet", "text": True, "part_size": 100_000}),
]
_STEPS = ("dedup", "decontaminate", "filter", "strip", "mix", "tokenize")
_TIMEOUT = 600


@dataclass(frozen=True)
class Outcome:
    faults: Counter[str]
    datasets: int
    exports: int
    steps: int
    small_jobs: int


def schedule(seed: int, count: int) -> list[str]:
    """Every kind once, then more by their shares."""
    chance = random.Random(seed)
    shares = [name for name, (_, share) in FAULTS.items() for _ in range(share)]
    names = list(itertools.islice(itertools.chain(FAULTS, itertools.cycle(shares)), count))
    chance.shuffle(names)
    return names


def _exported(out: Path) -> dict[str, bytes]:
    """The files that a trainer reads."""
    found = {path.name: path.read_bytes() for path in out.glob("[!.]*") if path.name != "export.json"}
    assert found, f"{out} holds nothing"
    return found


def _export(client: Client, data: Path, number: int, out: Path) -> None:
    source, options = _EXPORTS[number % len(_EXPORTS)]
    client.export(data / source, out=out, **options).result(_TIMEOUT)


def _curate(client: Client, data: Path, number: int, out: Path, model: Path | str) -> None:
    """The steps that turn datasets into a dataset, in turn."""
    calm, uncased, cut = data / "calm", data / "uncased", {"max_length": 24, "overlong": "split"}
    jobs = {
        "dedup": lambda: client.dedup([calm, calm], against=[uncased], out=out),
        "decontaminate": lambda: client.decontaminate([calm], against=[data / "items"], out=out),
        "filter": lambda: client.filter([uncased], where="_words > 5", language=["en"], rules=["fineweb"], out=out),
        "strip": lambda: client.strip([data / "pages"], repeats=3, model=model, out=out),
        "mix": lambda: client.mix([calm, data / "items"], weights=[0.9, 0.1], out=out),
        "tokenize": lambda: client.tokenize_dataset([uncased], model=model, out=out, **cut),
    }
    jobs[_STEPS[number % len(_STEPS)]]().result(_TIMEOUT)


def _curated(out: Path, number: int) -> dict[str, bytes]:
    paths = [out / "manifest.json", *out.glob("shards/[!.]*")]
    if _STEPS[number % len(_STEPS)] == "tokenize":
        # Its records count the audit's sample, which depends on time.
        paths = [path for path in paths if path.suffix != ".json"]
    return {path.name: path.read_bytes() for path in paths}


def run(folder: Path, *, seed: int, faults: int, say: Callable[[str], None]) -> Outcome:
    model, data = vocabulary("gpt-2"), folder / "data"
    write_corpus(data / "corpus", files=4, documents=400)
    texts = [f"Small job number {number}." for number in range(50)]
    with Client(workers=1) as local:
        manifest = local.tokenize_dataset([data / "corpus"], model=model, out=data / "calm", **_OPTIONS).result()
        ids = local.tokenize(texts, model=model).result()
        local.export(data / "calm", out=folder / "export-format", format="megatron").result()
        local.filter([data / "calm"], where="length % 5 = 0", out=data / "items").result()
        pages = saved(data / "pages.jsonl", jsonl([*stripping.pages(1500), ENGLISH]))
        local.tokenize_dataset(pages, model=model, out=data / "pages", **_OPTIONS).result()
        cut = {"max_length": 128, "overlong": "split", "keep": ["*"], **_OPTIONS}
        local.tokenize_dataset(pages, model=vocabulary("bert-bge"), out=data / "uncased", **cut).result()
        for number in range(len(_EXPORTS)):
            _export(local, data, number, folder / f"export-{number}")
        for number in range(len(_STEPS)):
            _curate(local, data, number, folder / f"step-{number}", model)
    expected, calm = arrays(data / "calm"), threading.Event()

    def run_datasets(client: Client, name: str, **options: Any) -> list[Path]:
        outs: list[Path] = []
        while not calm.is_set():
            outs.append(data / f"{name}-{len(outs)}")
            job = client.tokenize_dataset([data / "corpus"], model="m", out=outs[-1], **_OPTIONS, **options)
            found = job.result(_TIMEOUT)
            assert [found[total] for total in _TOTALS] == [manifest[total] for total in _TOTALS], outs[-1]
        return outs

    def run_exports(client: Client) -> dict[Path, Path]:
        """Each export's folder, and the undisturbed one's."""
        outs: dict[Path, Path] = {}
        while len(outs) < len(_EXPORTS) or not calm.is_set():
            out, number = data / f"export-{len(outs)}", len(outs)
            _export(client, data, number, out)
            outs[out] = folder / f"export-{number % len(_EXPORTS)}"
        return outs

    def run_steps(client: Client) -> int:
        count = 0
        while count < len(_STEPS) or not calm.is_set():
            _curate(client, data, count, data / f"step-{count}", "m")
            count += 1
        return count

    def run_small_jobs(client: Client) -> int:
        for count in itertools.count(1):
            index = count % len(texts)
            assert client.tokenize([texts[index]], model="m").result(_TIMEOUT)[0].tolist() == ids[index].tolist()
            if calm.wait(0.1):
                break
        return count

    with ThreadPoolExecutor() as pool, ExitStack() as cleanup:
        cleanup.callback(calm.set)
        victim = Victim(folder, model, seed, cleanup)
        client = cleanup.enter_context(Client(victim.proxy.url))
        client.count(texts, model="m")
        datasets = [pool.submit(run_datasets, client, "a"), pool.submit(run_datasets, client, "b", format="megatron")]
        exports, steps = pool.submit(run_exports, client), pool.submit(run_steps, client)
        small_jobs = pool.submit(run_small_jobs, client)
        clients, pauses, struck = [*datasets, exports, steps, small_jobs], random.Random(seed), Counter[str]()

        for number, name in enumerate(schedule(seed, faults), 1):
            for ended in (future for future in clients if future.done()):
                ended.result()
            FAULTS[name][0](victim)
            struck[name] += 1
            say(f"{number:4} {name}")
            time.sleep(pauses.uniform(0.1, 0.8))
        calm.set()
        eventually(lambda: victim.revive() or all(future.done() for future in clients), "the last jobs", _TIMEOUT)
        outs = [out for future in datasets for out in future.result()]
        redis = cleanup.enter_context(victim.redis.client())
        eventually(lambda: victim.revive() or not redis.keys("tokenmill:backlog:*"), "empty backlogs")

    # Only now, so that a late worker has had every chance to do harm.
    for out in outs:
        assert arrays(out) == expected, f"{out} differs from the undisturbed run"
    exported = exports.result() | {out / "megatron": folder / "export-format" for out in datasets[1].result()}
    for out, undisturbed in exported.items():
        assert _exported(out) == _exported(undisturbed), f"{out} differs from the undisturbed run"
    for number in range(steps.result()):
        out, undisturbed = data / f"step-{number}", folder / f"step-{number % len(_STEPS)}"
        assert _curated(out, number) == _curated(undisturbed, number), f"{out} differs from the undisturbed run"
    for daemon in victim.all_daemons:
        assert "Traceback" not in daemon.log(), daemon.log()
    return Outcome(struck, len(outs), len(exported), steps.result(), small_jobs.result())
