"""`make demo-serving`: the error, the cure, and what a wrong offset does to a model's answers."""

import sys
import tempfile
from pathlib import Path

from serving import QUESTIONS, Served, serve_disaggregated

ASKED = QUESTIONS[:3]


def serve(title: str, shim: str, phrase: str) -> Served:
    """Shows the first line of the servers' logs that holds `phrase`, and the answers."""
    print(f"\n== {title}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        served = serve_disaggregated(Path(folder), "mooncake", shim, questions=ASKED)
        line = next((line for line in served.log().splitlines() if phrase in line), None)
        if line is None:
            sys.exit(f'The servers never logged "{phrase}".\n{served}')
    print(line)
    for question, answer in zip(ASKED, served.answers, strict=False):
        print(f"  {question}\n    {answer!r}")
    return served


def main() -> None:
    print("The released SGLang serves a small model, as a prefill and a decode server with Mooncake between them.")
    print("The CPU computes, and the KV cache lies in a mock AMD GPU. Each start takes a minute or two.")
    unserved = serve("Without the shim", "none", "Bad address")
    right = serve("Under `dmabuf-shim run`", "run", "through dma-buf")
    wrong = serve("With a shim that drops the dma-buf offset: no error, and garbage", "planted", "through dma-buf")
    if unserved.answers or right.error or wrong.error or right.answers == wrong.answers:
        sys.exit("The demo did not go as it should. `make test-serving` shows the servers' logs.")


if __name__ == "__main__":
    main()
