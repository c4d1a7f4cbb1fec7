"""A real model's answers, when its KV cache travels from a prefill server's GPU memory to a decode server's."""

import json
import subprocess
from collections import Counter

import pytest
from ranks import COMMAND
from serving import QUESTIONS, ROLES, TRANSPORTS, serve_alone, serve_disaggregated


@pytest.fixture(scope="session")
def right_answers(tmp_path_factory):
    served = serve_alone(tmp_path_factory.mktemp("alone"))
    assert len(set(served.answers)) == len(QUESTIONS) == 16, str(served)
    return served.answers


def assert_status_agrees_with_the_traces(served):
    traced_regions, traced_bytes = Counter(), Counter()
    for line in (line for role in ROLES for line in served.trace(role) if line["route"] == "dmabuf"):
        traced_regions[line["pid"], line["gpu"], line["nic"]] += 1
        traced_bytes[line["pid"], line["gpu"], line["nic"]] += line["length"]
    processes = json.loads((served.folder / "status.json").read_text())["processes"]
    pairs = {(each["pid"], pair["gpu"], pair["nic"]): pair for each in processes for pair in each["pairs"]}
    for field, traced in [("rewritten", traced_regions), ("regions", traced_regions), ("bytes", traced_bytes)]:
        assert {key: pair[field] for key, pair in pairs.items()} == traced, field
    workers = [each for each in processes if each["pairs"]]
    assert len(workers) == len(ROLES)
    for worker in workers:
        # SGLang's workers set their titles, which overwrites the variables that /proc shows.
        assert worker["name"].startswith("sglang::") and worker["settings"]["DMABUF_SHIM_TRACE"].endswith(".trace")
        assert worker["needed"] == "yes"


def assert_right(served, right_answers):
    assert served.answers == right_answers, str(served)
    for role in ROLES:
        lines = [line for line in served.trace(role) if (line["route"], line["outcome"]) == ("dmabuf", "ok")]
        regions = [(int(line["address"], 16), line["length"]) for line in lines]
        buffers = served.kv_buffers(role)
        assert buffers
        for buffer in buffers:
            assert any(start <= buffer.start and buffer.stop <= start + length for start, length in regions)
    assert_status_agrees_with_the_traces(served)
    subprocess.run([COMMAND, "report", *served.folder.glob("*.trace")], check=True)


@pytest.mark.parametrize("transport", TRANSPORTS)
class TestEachTransport:
    def test_it_fails_without_the_shim(self, transport, tmp_path):
        served = serve_disaggregated(tmp_path, transport, "none")
        assert not served.answers and "Bad address" in served.log(), str(served)

    def test_every_answer_is_right_with_the_shim(self, transport, right_answers, tmp_path):
        assert_right(serve_disaggregated(tmp_path, transport, "run"), right_answers)

    def test_a_planted_fault_changes_the_answers_and_gives_no_error(self, transport, right_answers, tmp_path):
        served = serve_disaggregated(tmp_path, transport, "planted", questions=QUESTIONS[:4])
        assert served.error is None and len(served.answers) == 4, str(served)
        assert not set(served.answers) & set(right_answers)


def test_every_answer_is_right_under_enable(right_answers, tmp_path):
    assert_right(serve_disaggregated(tmp_path, "mori", "enable"), right_answers)


def test_every_answer_is_right_with_all_requests_at_the_same_time(right_answers, tmp_path):
    assert_right(serve_disaggregated(tmp_path, "mooncake", "run", at_once=len(QUESTIONS)), right_answers)
