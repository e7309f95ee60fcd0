"""How fast `stagectl bot serve` answers webhooks while it works on them: python -m benchmarks webhook

GitHub and Jenkins are the tests' stand-ins, on loopback and in a process of their own.
"""

import json
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import requests

from tests.ci.bot import github
from tests.ci.bot.scene import Scene, serve
from tests.ci.jenkins import standin
from tests.ci.product import Product
from tests.support.command import Stagectl

USUAL = 500  # deliveries, of half as many commands, ten to a pull request


def surroundings(folder, pipe, deliveries):
    product = Product(folder / "product")
    with github.GitHub(product.folder) as forge, standin.Jenkins(folder / "builds") as jenkins:
        scene, comments = Scene(folder, forge, jenkins, product), []
        scene.configure(interval="10s")
        for number in range(1, deliveries // 20 + 1):
            product.git("update-ref", f"refs/pull/{number}/head", scene.head)
            forge.open(number, scene.head)
            comments += [forge.say(number, "/bot run") for _ in range(10)]
        time.sleep(2)  # so that the bot's own first poll finds none of them
        pipe.send(comments)
        pipe.recv()


def measure(url, comments):
    chance = random.Random(1)
    deliveries = comments + chance.choices(comments, k=len(comments))
    chance.shuffle(deliveries)
    for comment in deliveries:
        body = json.dumps(github.event(comment) | {"padding": "x" * 14_000}).encode()  # a real event's size
        start = time.perf_counter()
        status = requests.post(url, data=body, headers=github.signed(body), timeout=10).status_code
        yield 1000 * (time.perf_counter() - start)
        assert status == 202
        time.sleep(0.002)


def percentile_99(deliveries):
    with tempfile.TemporaryDirectory() as name:
        folder, (ours, theirs) = Path(name), multiprocessing.Pipe()
        others = multiprocessing.Process(target=surroundings, args=(folder, theirs, deliveries), daemon=True)
        others.start()
        comments, command = ours.recv(), Stagectl(folder)
        try:
            times = list(measure(serve(command, folder / "bot.log")[1], comments))
        finally:
            command.stop_started()
            ours.send("done")
            others.join()
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(
        f"{deliveries:5} deliveries: median {median:.1f} ms, 99th percentile {p99:.1f}, most {max(times):.1f}"
    )
    return p99


def main():
    os.environ.update(STAGECTL_FORGE_TOKEN=github.TOKEN, STAGECTL_WEBHOOK_SECRET=github.SECRET)
    os.environ.update(STAGECTL_JENKINS_USER=standin.USER, STAGECTL_JENKINS_TOKEN=standin.TOKEN)
    print("One after the other, each on a new connection. The target is a 99th percentile under 100 ms.")
    usual, tenfold = percentile_99(USUAL), percentile_99(10 * USUAL)
    print(f"Ten times the deliveries: {tenfold / usual:.2f} times the 99th percentile")


if __name__ == "__main__":
    main()
