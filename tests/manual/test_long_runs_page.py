import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from engine import api
from tests.manual.pages import follow
from tests.support import PROGRAM, SMOLLM2, without_provenance


@pytest.mark.skipif(sys.platform != "linux", reason="it keeps the ranks to the loopback interface by Linux's name")
def test_two_ranks_and_two_nodes_with_no_shared_disk_write_the_same_run(cli, tmp_path, tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [probe.getsockname()[1] for probe in (first, second)]
    folders = []

    def torchrun(words):
        """Each line has a folder and a home of its own, and they all run at once."""
        folders.append(folder := tmp_path / f"machine {len(folders)}")
        shutil.copytree(tmp_path / "resources", folder / "resources")
        settings = {"PET_MASTER_PORT": str(ports[0]), "GLOO_SOCKET_IFNAME": "lo", "ANCHORSCOPE_HOME": str(folder)}
        command = PROGRAM.with_name("torchrun"), *(PROGRAM if word == "anchorscope" else word for word in words)
        job = running.enter_context(subprocess.Popen(command, cwd=folder, env=os.environ | settings))
        running.callback(job.terminate)
        return job

    with ExitStack() as running:
        jobs = follow("long-runs.md", cli, {SMOLLM2: tiny_model, "29500": ports[1]}, {"torchrun": torchrun})
        assert [job.wait(300) for job in jobs] == [0, 0, 0]
    ranks, nodes = (api.load_run(path) for path in (folders[0] / "run.ascope", folders[1] / "nodes.ascope"))
    assert nodes.provenance.device.endswith("2 ranks")
    assert without_provenance(nodes.to_full_json()) == without_provenance(ranks.to_full_json())
    assert not list(folders[2].glob("nodes.*"))
