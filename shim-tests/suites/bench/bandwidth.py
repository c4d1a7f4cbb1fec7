"""Compares `check --bandwidth` with ib_write_bw, from rxe1 to rxe0. It runs in the guest."""

import json
import statistics
import subprocess
import sys
import time

RUNS = 5
# Soft-RoCE serves each queue pair on one CPU at a time, so both sides of the comparison need as many.
QUEUE_PAIRS = 4
LIMIT = "tc qdisc add dev net1 root tbf rate 8mbit burst 16kb limit 1mb"


def ours(command: str, port: int) -> float:
    check = [command, "check", "--bandwidth", "--json", "--gpu", "cuda:0"]
    address = f"192.0.2.1:{port}"
    with subprocess.Popen(
        [*check, "--nic", "rxe0", "--listen", address],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as listener:
        connect = [*check, "--nic", "rxe1", "--connect", address]
        connected = subprocess.run(connect, check=False, capture_output=True, text=True)
        if connected.returncode != 0:
            raise RuntimeError(f"check did not pass:\n{connected.stdout}{connected.stderr}")
        report = json.loads(listener.communicate()[0])
    return 1000 * float(report["pairs"][0]["bandwidth"]["write_gbps"])


def perftest(messages: int, queue_pairs: int, port: int) -> float:
    common = f"ib_write_bw -x 1 -F -p {port} -q {queue_pairs} -n {messages // queue_pairs} --output=bandwidth".split()
    with subprocess.Popen([*common, "-d", "rxe0"], stdout=subprocess.DEVNULL):
        while f":{port} " not in subprocess.check_output(["ss", "-Hltn"], text=True):
            time.sleep(0.2)
        mebibytes = subprocess.check_output([*common, "-d", "rxe1", "127.0.0.1"], text=True)
    return float(mebibytes.split()[-1]) * 8 * 2**20 / 1e6


def ratio(title: str, command: str, messages: int, first_port: int, queue_pairs: int = QUEUE_PAIRS) -> float:
    ports = range(first_port, first_port + 2 * RUNS, 2)
    runs = [(ours(command, port), perftest(messages, queue_pairs, port + 1)) for port in ports]
    check, reference = (statistics.median(rates) for rates in zip(*runs, strict=True))
    print(f"{title}: check {check:.2f} Mb/s, ib_write_bw {reference:.2f} Mb/s, {check / reference:.2f}x", flush=True)
    return float(check / reference)


def main(command: str) -> int:
    ratio("no limit, and one queue pair in ib_write_bw", command, 500, 7400, queue_pairs=1)
    unlimited = ratio("no limit", command, 500, 7500)
    subprocess.run(f"/usr/sbin/{LIMIT}".split(), check=True)
    # With more queue pairs, ib_write_bw's acknowledgements time out on so slow a link.
    limited = ratio("8 Mbit/s", command, 50, 7600, queue_pairs=1)
    return 0 if unlimited >= 0.9 and 0.9 <= limited <= 1.1 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
