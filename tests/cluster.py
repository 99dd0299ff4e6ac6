"""A real Ray cluster on loopback: a head with no cores for trials, and worker nodes with one each.

Each worker node has its own mount namespace. There the project's packages are empty folders, so they are not
installed, and `local` and Ray's own folder are its own.
"""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile

import matplotlib

from forked import fork
from support import CHECKOUT, answers, free_port, kill_tree, new_cache, run, wait_for

UNSHARE = ["unshare", "--map-root-user", "--mount"]
PACKAGES = [CHECKOUT / name for name in ("dcae_core", "platform/dcae_platform", "storage/dcae_storage")]
# `ray start` takes a second node only if Ray may listen beyond loopback.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

cpus, gpus = map(int, sys.argv[2:])
settings = RayParams(
    gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=cpus, num_gpus=gpus,
    include_log_monitor=False,
    object_store_memory=100_000_000, dashboard_agent_listen_port=0, min_worker_port=0, max_worker_port=0,
)
node = Node(settings, head=False)
print("up", flush=True)
signal.pause()
"""
HELD = """
import json, logging, time, ray
ray.init(logging_level=logging.ERROR)
for _ in range(60):
    free, groups = ray.available_resources(), ray.util.placement_group_table().values()
    held = [name for name, total in ray.cluster_resources().items()
            if name in ("CPU", "GPU", "memory") and free.get(name) != total]
    held += [group["state"] for group in groups if group["state"] != "REMOVED"]
    if not held:
        break
    time.sleep(0.5)
print(json.dumps(held))
"""
FEWER = """
import ray, sys, time
ray.init()
while ray.cluster_resources()["CPU"] > int(sys.argv[1]):
    time.sleep(0.2)
"""


def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*UNSHARE, "true"]).returncode == 0


class Cluster:
    def __init__(self, folder, environment=None, *, takes_jobs=True, nodes=2):
        self._takes_jobs = takes_jobs  # That needs the dashboard's many processes.
        self.folder, self.local, self.home = folder, folder / "local", folder / "home"
        self.nodes, self._started, self._first_nodes = {}, 0, nodes
        self._scratch = tempfile.mkdtemp()  # Ray's socket paths must be short.
        self._port, self._api_port = free_port(), free_port()
        self.local.mkdir(parents=True)
        self.home.mkdir()
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # Or ray start probes cloud metadata.
        self.environment = os.environ | (environment or {})
        self.environment |= {
            "HOME": str(self.home),
            "MPLCONFIGDIR": matplotlib.get_cachedir(),  # Or it would list the fonts again.
            "DCAE_CACHE": new_cache(self.local / "cache"),
            "RAY_ADDRESS": f"127.0.0.1:{self._port}",
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self._api_port}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": self._scratch,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def __enter__(self):
        fork(int, ())  # Once the libraries are loaded, the nodes' agents are forked too.
        command = ["ray", "start", "--head", "--block", "--num-cpus=0", "--object-store-memory=100000000"]
        command += [f"--port={self._port}", f"--dashboard-port={self._api_port}"]
        command += [f"--include-dashboard={self._takes_jobs}", f"--ray-client-server-port={free_port()}"]
        command += [
            "--include-log-monitor=false",
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--dashboard-agent-listen-port={free_port()}",
        ]
        self._head = subprocess.Popen(
            command, env=self.environment, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True
        )
        try:
            assert any("Ray runtime started" in line for line in self._head.stdout)
            wait_for(
                lambda: (
                    not self._takes_jobs
                    or answers(self.environment["RAY_API_SERVER_ADDRESS"] + "/api/version")
                )
            )
            self.resize(self._first_nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (*self.nodes.values(), self._head):
            kill_tree(process)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def add_node(self, cpus=1, gpus=0):
        """Returns the folder that the node sees as `local`."""
        self._started += 1
        own = self.folder / f"node{self._started}"
        own.mkdir()
        new_cache(own / "cache")
        mounts = [["mount", "-t", "tmpfs", "none", path] for path in (*PACKAGES, self._scratch)]
        mounts.append(["mount", "--bind", own, self.local])
        script = " && ".join(shlex.join(map(str, mount)) for mount in mounts) + ' && exec "$@"'
        node = [sys.executable, "-c", NODE, self.environment["RAY_ADDRESS"], str(cpus), str(gpus)]
        self.nodes[own] = subprocess.Popen(
            [*UNSHARE, "sh", "-c", script, "sh", *node], env=self.environment, cwd=own, stdout=subprocess.PIPE
        )
        assert self.nodes[own].stdout.readline() == b"up\n"
        return own

    def kill_node(self, own):
        kill_tree(self.nodes.pop(own))

    def resize(self, count):
        while len(self.nodes) < count:
            self.add_node()
        for own in list(self.nodes)[count:]:
            self.kill_node(own)
            run(sys.executable, "-c", FEWER, len(self.nodes), env=self.environment)

    def node_of(self, pid):
        [own] = (own for own in self.nodes if own.samefile(f"/proc/{pid}/root{self.local}"))
        return own

    def status(self):
        """Ray's account of its resources, and of the demands that an autoscaler would act on."""
        return run("ray", "status", env=self.environment).stdout

    def held(self):
        """What is still reserved, after half a minute for Ray to notice an ending."""
        return json.loads(run(sys.executable, "-c", HELD, env=self.environment).stdout.splitlines()[-1])
