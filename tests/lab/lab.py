"""Start a lab, act on it, and stop it."""

import ctypes
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.lab import images, programs
from tests.lab.sandbox import Sandbox
from tests.support import credentials, tools
from tests.support.cli import wait_until
from tests.support.cluster import Cluster

NODE_SHUTDOWN_GRACE = 12
"""What node.sh leaves for ordinary pods."""

# Without progress notices from etcd, a watch that names no resourceVersion ends in a 504.
_ETCD = "etcd --data-dir etcd --unsafe-no-fsync --experimental-watch-progress-notify-interval 1s"
_API_SERVER = """kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.1
    --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged
    --service-cluster-ip-range 10.96.0.0/16 --kubelet-preferred-address-types InternalIP
    --service-account-key-file server.key --service-account-signing-key-file server.key
    --service-account-issuer https://lab"""
_CONTROL = "--kubeconfig kubeconfig.control --leader-elect=false --secure-port 0"
_CONTROLLERS = f"""kube-controller-manager {_CONTROL} --use-service-account-credentials
    --service-account-private-key-file server.key --root-ca-file ca.crt
    --node-monitor-grace-period 16s --node-monitor-period 2s"""
_NETWORK = """mount -t tmpfs tmpfs /run; ip link set lo up
    ip link add br0 up type bridge; ip addr add 10.77.0.1/24 dev br0
    for i in $(seq 7); do
      ip netns add n$i; ip link add v$i up master br0 type veth peer name eth0 netns n$i
      ip netns exec n$i sh -ec "ip link set lo up; ip link set eth0 up
        ip addr add 10.77.0.1$i/24 dev eth0; ip route add 10.96.0.0/16 dev eth0
        echo 1 >/proc/sys/net/ipv4/ip_forward"
      for other in $(seq 7 | grep -v $i); do
        ip -n n$i route add 10.78.$other.0/24 via 10.77.0.1$other
      done
      ip route add 10.78.$i.0/24 via 10.77.0.1$i
    done
    ip route add 10.96.0.0/16 via 10.77.0.11"""


class Lab(Cluster, Sandbox):
    """Nodes n1 and n2, and spares. Services are reached through n1's kube-proxy, so break n2."""

    def __init__(self, name):
        Sandbox.__init__(self, name)
        kubectl = tools.KUBERNETES / "bin/kubectl"
        Cluster.__init__(self, self.state / "kubeconfig", images.APP, kubectl)
        self.api_server_log = self.state / "apiserver.log"
        self.api_flags = []
        """More flags for the API server, from its next start."""

    def inside_node(self, node):
        """A prefix for a command that must run in a node's network."""
        return ["nsenter", f"--net=/proc/{self._pid('init')}/root/run/netns/{node}"]

    def forget_unanswered_connections(self):
        """Have n1, which routes the tests' requests, drop the connections that no pod answered.

        conntrack keeps each for two minutes, and would take a later connection from the same port
        to the same dead pod.
        """
        command = [*self.inside_node("n1"), "conntrack", "-D", "-p", "tcp", "--state", "SYN_SENT"]
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False
        )
        # Its exit status is 1 if there were none.
        assert "flow entries have been deleted" in done.stderr, done.stderr

    def load_image(self, archive):
        """Into the nodes that run, and those that start later."""
        shutil.copy(archive, self.state / "images")
        for door in self.state.glob("n?/containerd.sock"):
            self._run("ctr", "-a", door, "-n", "k8s.io", "images", "import", archive)

    def listener(self):
        """A socket of ours at an address that pods reach."""

        def make():
            with Path(f"/proc/{self._pid('init')}/ns/net").open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return socket.create_server(("10.77.0.1", 0))

        with ThreadPoolExecutor(1) as one_thread:
            return one_thread.submit(make).result()

    def stop_api(self):
        (server,) = psutil.Process(self._pid("apiserver")).children()
        server.kill()
        server.wait()

    def start_api(self):
        flags = (*tools.FEATURE_GATES.split(), *self.api_flags)
        self._spawn("apiserver", *_API_SERVER.split(), *flags)
        self._await("get", "--raw", "/readyz")

    def announce_shutdown(self, node, coming=True):
        """Tell a node's kubelet what logind would. The node does not then power off."""
        self._run(
            *("dbus-send", f"--bus=unix:path={self.state}/{node}/bus", "--type=signal"),
            *("/org/freedesktop/login1", "org.freedesktop.login1.Manager.PrepareForShutdown"),
            f"boolean:{str(coming).lower()}",
        )

    def signal(self, pod, name):
        """From its node, so that even a PID 1 with no handler gets it."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        door = self.state / pod["spec"]["nodeName"] / "containerd.sock"
        self._run("ctr", "-a", door, "-n", "k8s.io", "task", "kill", "-s", name, container)

    @contextmanager
    def frozen(self, pod):
        """Its process is as good as dead, and nothing replaces it."""
        self.signal(pod, "SIGSTOP")
        try:
            yield
        finally:
            self.signal(pod, "SIGCONT")

    def plug(self, node, connected=True):
        self._run("ip", "link", "set", f"v{node[1:]}", "up" if connected else "down")

    def await_nodes(self):
        def are_ready():
            nodes = self.get("nodes", "n1", "n2")["items"]
            return not any(node["spec"].get("taints") for node in nodes)

        self._await("wait", "--for=condition=Ready", "node/n1", "node/n2")
        wait_until(are_ready, timeout=120, every=0.3)

    def make_namespaces(self, owner):
        super().make_namespaces(owner)
        self._run("sh", "-ec", _NETWORK)

    def _start(self, owner):
        programs.fetch()
        self.make_namespaces(owner)
        self._write_credentials()
        self._spawn("etcd", *_ETCD.split())
        images.build(self.state / "images")
        self.start_api()
        self._spawn("controllers", *_CONTROLLERS.split())
        self._spawn("scheduler", "kube-scheduler", *_CONTROL.split())
        for node in (1, 2):
            self.start_node(node)
        self.await_nodes()
        self._await("get", "serviceaccount", "default")

    def _write_credentials(self):
        inside, port = "https://10.77.0.1:6443", (self.state / "port").read_text()
        nodes = {f"n{n}": (inside, f"system:node:n{n}", "system:nodes") for n in range(1, 8)}
        users = {
            "kubeconfig": (f"https://127.0.0.1:{port}", "admin", "system:masters"),
            "kubeconfig.proxy": (inside, "kube-proxy", "system:masters"),
            "kubeconfig.control": (inside, "control-plane", "system:masters"),
            **{f"kubeconfig.{node}": user for node, user in nodes.items()},
        }
        names = ("127.0.0.1", "10.77.0.1", "10.96.0.1", "kubernetes.default.svc")
        credentials.write_all(self.state, names, users)

    def start_node(self, node):
        start = "nsenter --net=/run/netns/n$0 unshare -mupCf --kill-child --mount-proc tini --"
        self._spawn_in_cgroups(f"node{node}", node, start, "node.sh")

    def _await(self, *arguments):
        wait_until(lambda: self.attempt(*arguments).returncode == 0, timeout=120, every=0.3)
