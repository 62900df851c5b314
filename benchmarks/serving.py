"""
The provider's throughput against LitServe, mosec and its own bare backbone, and its latency.

    python -m benchmarks.serving [--backbone rn18] [--layouts 2x1 2x4 1x8] [--prompts 1000]
    python -m benchmarks.serving --prompt FILE --data eurosat [--models stock shortened]
"""

import argparse
import base64
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.common import record, source
from benchmarks.load import CLIENTS, Target, provider_target, publish
from benchmarks.timing import ROUNDS, jpegs, medians, rate, seconds
from tests.factories import random_prompt
from tests.servers import Spawned, free_port, wait_until
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.batching import use_threads
from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.runtimes import Runtimes
from wvprompt_provider.runtimes.base import PASSES, THREADS, BatchKind
from wvprompt_provider.runtimes.quantised import BUSY
from wvprompt_provider.runtimes.samples import samples

SERVERS, MODELS = ("litserve", "mosec"), ("stock", "shortened", "tuned")
CLASSES = [f"class {number}" for number in range(10)]


class Peer:
    """A peer's processes. They are paused between samples, because an idle LitServe polls."""

    def __init__(self, server, model, layout, folder, files):
        self.name, self.model, self.layout = f"{server} {model}", model, layout
        workers, batch = map(int, layout.split("x"))
        port, self.workers = free_port(), workers
        config = {"server": server, "model": model, "workers": workers, "batch": batch}
        config |= {"port": port, "prompt": f"{folder}/prompt", "ready": f"{folder}/ready-{port}"}
        threads = str(max(1, THREADS // workers))
        self._url, self._log = f"http://127.0.0.1:{port}", folder / f"{port}.log"
        self._loaded = lambda: len(list(folder.glob(f"ready-{port}-*"))) == workers
        if server == "litserve":
            bodies = [json.dumps({"image": base64.b64encode(f).decode()}).encode() for f in files]
            headers = {"Content-Type": "application/json"}
            self.target = Target([f"{self._url}/predict"], bodies, headers)
        else:
            self.target = Target([f"{self._url}/inference"], files, {})
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.peers"],
                env=os.environ | {"PEER": json.dumps(config), "OMP_NUM_THREADS": threads},
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def ready(self):
        assert self._process.poll() is None, self._log.read_text()[-2000:]
        try:
            return self._loaded() and httpx.get(self._url).is_success
        except httpx.TransportError:
            return False

    @contextmanager
    def awake(self):
        os.killpg(self._process.pid, signal.SIGCONT)
        yield self.target
        os.killpg(self._process.pid, signal.SIGSTOP)

    def sample(self, count):
        with self.awake() as target:
            return sample(target, self._process, count)

    def stop(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def sample(target, process, count):
    """Images a second, and the milliseconds of processor time that the server took for each."""

    def used():
        whole = psutil.Process(process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (whole, *whole.children(recursive=True)))

    before = used()
    return target.rate(count), 1000 * (used() - before) / count


def warm_up(target, file, workers=1):
    """Our runtime merges a low-rank prompt into the weights once it has been busy for a while."""
    target.rate(2 * CLIENTS + (round(1.3 * BUSY * workers) if file.header.geometry.rank else 0))


def enough(target, at_least):
    """How many requests take that long, in whole turns of the clients."""
    return CLIENTS * max(2, round(target.rate(CLIENTS) * at_least / CLIENTS))


def tune(make_peer, layouts, file, labels, at_least, stack):
    """The peer at its fastest layout, the size of its samples, and its rate at every layout."""
    tried = []
    for layout in layouts:
        peer = make_peer(layout)
        stack.callback(peer.stop)
        wait_until(peer.ready)
        with peer.awake() as target:
            replies = target.send(len(labels))
            same = sum(reply.label == label for reply, label in zip(replies, labels, strict=True))
            # With more blocks than its head was trained on, a model shows only what they cost.
            comparable = peer.model != "stock" or not file.header.geometry.blocks
            assert same >= 0.8 * len(labels) or not comparable, f"{peer.name} gives other labels"
            if peer.model == "tuned":
                warm_up(target, file, peer.workers)
            count = enough(target, at_least)
            tried.append((target.rate(count), peer, count))
    (_, best, count), *others = sorted(tried, key=lambda trial: -trial[0])
    for _, peer, _ in others:
        peer.stop()
    return best, count, " ".join(f"{peer.layout}={value:.1f}" for value, peer, _ in tried)


class Bare:
    """The provider's runtime on ready-made inputs, with no HTTP, decoding or prompt."""

    def __init__(self, kind):
        runtimes = Runtimes()
        self.runtime = fast.runtime if (fast := runtimes.fast(kind)) else runtimes.exact
        self.batch = samples(kind, seed=0, count=kind.batch_size)
        self.passes = ThreadPoolExecutor(PASSES, None, use_threads, (1,))

    def rate(self, passes, at_least):
        def step():
            self.runtime(self.batch, passes == 1).cpu()

        rates = [self.passes.submit(rate, step, len(self.batch), at_least) for _ in range(passes)]
        return sum(future.result() for future in rates), None

    def lone_ms(self):
        def step():
            self.runtime(self.batch[:1], True).cpu()

        return 1000 * statistics.median(
            self.passes.submit(seconds, step).result() for _ in range(9)
        )


def lone_ms(target):
    return 1000 * statistics.median(reply.seconds for reply in target.send(9, clients=1))


def papers_frame(name):
    return random_prompt(CLASSES, backbone=name, canvas=224, frame=30)


def task_images(name, count=8 * CLIENTS):
    """A prompt is sure of its own task's images, and a fast runtime redoes those in doubt."""
    with zipfile.ZipFile(source(name, "test")) as archive:
        names = [each for each in archive.namelist() if each.endswith((".png", ".jpg"))]
        return [archive.read(each) for each in np.random.default_rng(0).choice(names, count, False)]


def run(file, layouts, prompts, at_least=2.0, rounds=ROUNDS, models=MODELS, files=None):
    """With the model `tuned`, it also times the provider on `torch`, and its bare runtime."""
    file, backbones = replace(file, untraceable=None), file.header.backbone
    files, tasks = files or jpegs(), [f"task-{number}" for number in range(prompts)]
    models = [model for model in models if model != "shortened" or file.header.geometry.blocks]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "prompt").write_bytes(file.to_bytes())
        server = stack.enter_context(Spawned("provider", folder, backbones=backbones))
        publish(server, tasks, file)
        one = provider_target(server, tasks[:1], files)
        warm_up(one, file)
        targets = {"provider": (one, server)}
        if prompts > 1:
            many = provider_target(server, tasks, files)
            many.rate(prompts)
            targets[f"provider, {prompts} prompts"] = many, server
        if "tuned" in models:
            (folder / "torch").mkdir()
            unrounded = Spawned("provider", folder / "torch", backbones=backbones, runtime="torch")
            stack.enter_context(unrounded)
            publish(unrounded, tasks[:1], file)
            targets["provider torch"] = provider_target(unrounded, tasks[:1], files), unrounded
            targets["provider torch"][0].rate(CLIENTS)
        samplers = {
            key: partial(sample, target, own.process, enough(target, at_least))
            for key, (target, own) in targets.items()
        }

        labels, notes = [reply.label for reply in one.send(CLIENTS)], {}
        for model, name in product(models, SERVERS):
            make_peer = partial(Peer, name, model, folder=folder, files=files)
            peer, count, tried = tune(make_peer, layouts, file, labels, at_least, stack)
            samplers[peer.name] = partial(peer.sample, count)
            notes[peer.name] = {"layout": peer.layout, "layouts_tried": tried}
            print(peer.name, tried, flush=True)
        singly = {"provider": partial(lone_ms, one)}
        if "tuned" in models:
            bare = Bare(BatchKind.of(Prompt(file)))
            singly["bare, 1 at once"] = bare.lone_ms
            for passes in {1, PASSES}:
                bare.rate(passes, 0)
                samplers[f"bare, {passes} at once"] = partial(bare.rate, passes, at_least / 2)

        # Each takes its turn in every round, so that a slow spell falls on all of them.
        taken = [{key: take() for key, take in samplers.items()} for _ in range(rounds)]
        lone = medians(singly, rounds)
    rows = []
    for key in samplers:
        rates, times = zip(*(row[key] for row in taken), strict=True)
        row = {"server": key, "threads": THREADS, "images_per_s": statistics.median(rates)}
        row["provider_times"] = (rows or [row])[0]["images_per_s"] / row["images_per_s"]
        row["cpu_ms"] = times[0] and statistics.median(times)
        rows.append(row | {"lone_ms": lone.get(key)} | notes.get(key, {}))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="rn18", help="for an untrained frame at 224")
    parser.add_argument("--prompt", type=Path, help="serve this prompt file, in place of that")
    parser.add_argument("--data", help="send this set's test images, in place of photographs")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, help="the peers'")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument(
        "--layouts", nargs="+", default=["2x1", "2x4", "1x8"], help="the peers' WORKERSxBATCH"
    )
    parser.add_argument("--prompts", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=2, help="for each sample")
    given = parser.parse_args()
    if given.prompt:
        file = PromptFile.from_bytes(given.prompt.read_bytes())
        name = f"{file.header.geometry.form}-{given.data or 'photographs'}"
    else:
        file, name = papers_frame(given.backbone), given.backbone
    files = given.data and task_images(given.data)
    sizes = given.layouts, given.prompts, given.seconds, given.rounds
    record(f"serving-{name}", run(file, *sizes, given.models, files))
