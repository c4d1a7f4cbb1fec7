"""The example Slurm scripts under Debian's real Slurm, whose three nodes all run in the guest, on mock NICs."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from ranks import COMMAND, TOP
from sysfs_tree import lay_out

HEALTH_CHECK = TOP / "examples/deploy/slurm-health-check.sh"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MessageTimeout=60
ReturnToService=2
HealthCheckProgram={health_check}
HealthCheckInterval=10
SlurmdParameters=config_overrides
NodeName=gpu[01-03] CPUs=4 NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17003]
PartitionName=all Nodes=ALL Default=YES
"""
# Each node gets the mock NICs that its own variable names, in place of the guest's NICs and dma-bufs.
WRAPPER = f"""#!/bin/bash
nics=NICS_$SLURMD_NODENAME
export LD_LIBRARY_PATH={TOP}/target/mocks/verbs:{TOP}/target/mocks/cuda MOCK_NICS=${{!nics:-a,b}}
unset MOCK_UDMABUF
exec unshare --mount sh -c 'mount -t tmpfs tmpfs /sys/class/infiniband && exec "$@"' - {COMMAND} "$@"
"""
# The health check finds the command where it is installed, and each node has a sysfs of its own.
INSTALLED = f"""#!/bin/bash
LD_PRELOAD={TOP}/target/mocks/libmock_host.so MOCK_HOST_ROOT=/tmp/sysfs-$SLURMD_NODENAME exec {COMMAND} "$@"
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    assert Path("/rig").is_dir(), "This installs Slurm, so run it with `make test-slurm`."
    folder = tmp_path_factory.mktemp("slurm")
    subprocess.run(["cp", "-r", TOP / ".cache/slurm/usr", "/"], check=True)
    host = socket.gethostname().strip("()")
    socket.sethostname(host)
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost {host} gpu01 gpu02 gpu03\n")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup"], check=True)
    for path in ["/etc/slurm", "/run/munge", *(f"{folder}/spool-gpu0{n}" for n in (1, 2, 3))]:
        Path(path).mkdir(exist_ok=True)
    Path("/etc/slurm/slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, health_check=HEALTH_CHECK))
    Path("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "dmabuf-shim").write_text(WRAPPER)
    (folder / "dmabuf-shim").chmod(0o755)
    Path("/usr/local/bin").mkdir(parents=True, exist_ok=True)
    Path("/usr/local/bin/dmabuf-shim").write_text(INSTALLED)
    Path("/usr/local/bin/dmabuf-shim").chmod(0o755)
    for n in 1, 2, 3:
        lay_out(Path(f"/tmp/sysfs-gpu0{n}"), gpus=2, rails_for_each=1)

    munged = ["/usr/sbin/munged", "--force", "--syslog", f"--key-file={folder}/key", f"--seed-file={folder}/seed"]
    subprocess.run(munged, check=True)
    commands = [["/usr/sbin/slurmctld", "-D"], *(["/usr/sbin/slurmd", "-D", "-N", f"gpu0{n}"] for n in (1, 2, 3))]
    daemons = [subprocess.Popen(command) for command in commands]
    deadline = time.monotonic() + 120
    while subprocess.run(["sinfo", "-ho", "%D %t"], capture_output=True, text=True).stdout != "3 idle\n":
        is_running = all(daemon.poll() is None for daemon in daemons)
        assert is_running and time.monotonic() < deadline, "Slurm did not start."
        time.sleep(1)
    yield folder
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()


def submit(folder, **variables):
    script = TOP / "examples/deploy/check-cluster.sbatch"
    environment = {**os.environ, **variables, "PATH": f"{folder}:{os.environ['PATH']}"}
    arguments = ["sbatch", "--wait", "--nodes=3", "--output=log", script]
    status = subprocess.run(arguments, cwd=folder, env=environment, timeout=300).returncode
    bad_hosts = folder / "bad-hosts.txt"
    return status, bad_hosts.read_text() if bad_hosts.exists() else None, (folder / "log").read_text()


def test_a_healthy_allocation_passes_with_no_flag_for_the_launcher(slurm):
    status, bad_hosts, log = submit(slurm)
    assert (status, bad_hosts) == (0, "\n") and "3 of 3 nodes and 6 of 6 routes pass" in log, log


def test_sbatch_keeps_off_the_host_with_a_bad_rail(slurm):
    status, bad_hosts, log = submit(slurm, NICS_gpu02="a,b:drops=1")
    assert (status, bad_hosts) == (1, "gpu02\n") and "gpu02, on b: this rail fails" in log, log
    job = ["sbatch", "--wait", "--nodes=2", f"--exclude={bad_hosts.strip()}", "--output=nodes"]
    subprocess.run([*job, "--wrap=echo $SLURM_JOB_NODELIST"], cwd=slurm, check=True, timeout=120)
    assert (slurm / "nodes").read_text() == "gpu[01,03]\n"


def test_a_fault_that_names_no_host_leaves_no_list(slurm):
    status, bad_hosts, log = submit(slurm, **{f"NICS_gpu0{n}": "a,b:drops=1" for n in (1, 2, 3)})
    assert (status, bad_hosts) == (1, None), log


def test_the_manuals_way_gives_each_rank_all_cpus_where_srun_exclusive_gives_one(slurm):
    def cpus(launcher):
        command = [*launcher.split(), "--ntasks-per-node=1", "printenv", "SLURM_CPUS_ON_NODE"]
        return subprocess.check_output(command, cwd=slurm, text=True, timeout=120).split()

    assert cpus("salloc -N3 --exclusive srun") == ["4"] * 3
    assert cpus("srun -N3 --exclusive") == ["1"] * 3


def wait_for_states(*expected):
    deadline = time.monotonic() + 180
    while (states := subprocess.check_output(["sinfo", "-Nho", "%t %E"], text=True).splitlines()) != list(expected):
        assert time.monotonic() < deadline, states
        time.sleep(1)


def test_the_health_check_drains_a_node_with_a_rail_down_and_resumes_only_what_it_has_drained(slurm):
    subprocess.run(["scontrol", "update", "NodeName=gpu03", "State=DRAIN", "Reason=new disks"], check=True)
    state = Path("/tmp/sysfs-gpu02/sys/class/infiniband/mlx5_1/ports/1/state")
    state.write_text("1: DOWN\n")
    wait_for_states("idle none", "drain dmabuf-shim: fail: mlx5_1 nic_down", "drain new disks")
    state.write_text("4: ACTIVE\n")
    wait_for_states("idle none", "idle none", "drain new disks")
