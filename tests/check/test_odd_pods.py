"""`check` gets through odd but valid pods: as a file, with fixes, and as live objects.

Each seed makes one workload and the objects around it. To try more seeds, set ODD_PODS to their
number.
"""

import io
import json
import os
import random

import pytest
import yaml

from lameduck.check.fixer import apply_fixes
from lameduck.check.report import report_of
from lameduck.check.request import CheckRequest, FixMode
from lameduck.check.run import check
from lameduck.check.runner import RuleRunner
from lameduck.manifests.differences import changes_between, json_patch, merge_patch
from lameduck.manifests.loading import Loaded, load_objects
from lameduck.manifests.source import Origin
from tests.support.manifests import GRACE, LABELS, cluster, obj

SEEDS = range(int(os.environ.get("ODD_PODS", "120")))
INT32, INT64 = 2**31 - 1, 2**63 - 1

SECONDS = [0, 1, 2, 5, 29, 30, 31, 600, 86400, INT32, INT64, "${SECONDS}"]
DURATIONS = ["0", "0s", "5", "45s", "1.5", "10m", "1h30m", "500ms", "-1", "1e400", "inf", "nan"]
DURATIONS += ["9" * 400, "", " ", "soon", "$(WAIT)", "${WAIT:-20}", "infinity"]
PORTS = [1, 80, 8080, 65535, "http", "missing"]
SCRIPTS = [
    *("", " ", "#", "exit 1", "exec", "sleep", "sleep {0}", "sleep {0}; sleep {0}", "sleep {0} &"),
    *("sleep infinity", "while true; do sleep 1; done", "until false; do :; done", "wait"),
    *("tail -f /dev/null", "f() {{ f; }}; f", "for i in $(seq 1 {0}); do sleep {0}; done"),
    *("timeout {0} sleep infinity", "sleep $((1 / 0))", "sleep $((9 ** 99))", "sleep $WAIT"),
    *("kill -TERM 1; while kill -0 1; do sleep 1; done", "nginx -s quit; sleep {0}"),
    *("curl -m {0} localhost:8080/drain || true", "if true; then", "echo 'open", "sleep é{0}"),
    *(
        "trap 'sleep {0}' TERM; serve & wait",
        "serve | tee log",
        "cd /app && serve\n",
        ". /etc/web/a",
    ),
    *("gunicorn --graceful-timeout {0} app:app", "exec celery -A app worker --time-limit={0}"),
]
COMMANDS = [
    *([], [""], ["sh"], ["sh", "-c"], ["env"], ["tini", "--"], ["python", "-m"], ["$(PROGRAM)"]),
    *(["sleep", "{0}"], ["sleep {0}"], ["npm", "start"], ["/etc/web/a"], ["sh", "/etc/web/a"]),
    *(["gunicorn", "--graceful-timeout", "{0}"], ["gunicorn", "--graceful-timeout"]),
    *(["uvicorn", "--timeout-graceful-shutdown={0}"], ["sidekiq", "-t", "{0}"]),
    *(["celery", "worker", "--time-limit={0}"], ["app", "--drain-timeout={0}"]),
    *(["cloud-sql-proxy", "--max-sigterm-delay={0}"], ["dumb-init", "--rewrite", "15:0", "app"]),
]
IMAGES = [
    *("shop/web:1", "nginx", "haproxy:3", "redis@sha256:0", "python:3.12", "busybox", "${IMAGE}"),
    *("gcr.io/distroless/static", "envoyproxy/envoy", "istio/proxyv2", "traefik", "postgres"),
    *("kured", "cluster-autoscaler", "aws-node-termination-handler"),
]
NAMES = ["istio-proxy", "linkerd-proxy", "envoy", "cloud-sql-proxy", "logs", "worker"]
VARIABLES = [
    "WAIT",
    "DRAIN_TIMEOUT",
    "SHUTDOWN_DELAY",
    "SPRING_LIFECYCLE_TIMEOUT_PER_SHUTDOWN_PHASE",
]
ANNOTATIONS = {
    "sidecar.istio.io/inject": ["true", "true", "false"],
    "sidecar.istio.io/nativeSidecar": ["true", "false"],
    "proxy.istio.io/config": ["terminationDrainDuration: {0}", "{{", ""],
    "linkerd.io/inject": ["enabled", "ingress"],
    "config.alpha.linkerd.io/proxy-wait-before-exit-seconds": ["{0}"],
    "config.linkerd.io/shutdown-grace-period": ["{0}"],
    "lameduck/drain-time": ["0", "0.5s", "90s", "1h30m", "24h"],
}
PLACEMENTS = [
    {"kubernetes.io/os": "windows"},
    {"cloud.google.com/gke-spot": "true"},
    {"karpenter.sh/capacity-type": "spot"},
    {"eks.amazonaws.com/compute-type": "fargate"},
]


class OddObjects(random.Random):
    def some(self, chance, **fields):
        return {name: value for name, value in fields.items() if self.random() < chance}

    def text(self, forms):
        return self.choice(forms).format(self.choice(DURATIONS))

    def command(self):
        if self.random() < 0.6:
            return [self.choice(["sh", "/bin/bash"]), "-c", self.text(SCRIPTS)]
        return [self.text([word]) for word in self.choice(COMMANDS)]

    def hook(self):
        host = self.some(0.5, host=self.choice(["127.0.0.1", "::1", "example.com"]))
        hooks = [
            {"exec": {"command": self.command()}},
            {"exec": {"command": ["sh", "-c", "while true; do sleep 1; done"]}},
            {"sleep": {"seconds": self.choice(SECONDS)}},
            {"httpGet": {"port": self.choice(PORTS), **host}},
            {"tcpSocket": {"port": self.choice(PORTS)}},
        ]
        return self.choices(hooks, weights=[5, 2, 3, 1, 1])[0]

    def probe(self):
        numbers = ("periodSeconds", "failureThreshold", "timeoutSeconds")
        fields = {name: self.choice([0, 1, 10, INT32]) for name in numbers}
        return {"httpGet": {"port": self.choice(PORTS)}, **self.some(0.5, **fields)}

    def container(self, name):
        lifecycle = self.some(0.8, preStop=self.hook())
        lifecycle |= self.some(0.1, postStart=self.hook(), stopSignal="SIGRTMAX-1")
        env = [
            {"name": each, "value": self.choice(DURATIONS)} for each in self.sample(VARIABLES, 2)
        ]
        return {
            "name": name,
            "image": self.choice(IMAGES),
            "volumeMounts": [{"name": "files", "mountPath": "/etc/web"}],
            **self.some(0.7, lifecycle=lifecycle, ports=[{"name": "http", "containerPort": 8080}]),
            **self.some(0.5, command=self.command(), env=env),
            **self.some(0.2, args=self.command(), livenessProbe=self.probe()),
            **self.some(0.3, readinessProbe=self.probe()),
        }

    def template(self):
        others = [self.container(name) for name in self.sample(NAMES, self.choice([0, 0, 1, 2]))]
        native = self.randint(0, len(others))
        spec = {
            "initContainers": [each | {"restartPolicy": "Always"} for each in others[:native]],
            "containers": [self.container("web"), *others[native:]],
            "volumes": [{"name": "files", "configMap": {"name": "web"}}],
            **self.some(0.6, **{GRACE: self.choice(SECONDS)}),
            **self.some(0.15, hostNetwork=True, shareProcessNamespace=True),
            **self.some(0.2, nodeSelector=self.choice(PLACEMENTS)),
        }
        annotations = {name: self.text(forms) for name, forms in ANNOTATIONS.items()}
        labels = LABELS | self.some(0.1, **{"lameduck/busy-guard": "enabled"})
        metadata = {"labels": labels, "annotations": self.some(0.25, **annotations)}
        return {"metadata": metadata, "spec": spec}

    def workload(self):
        template = self.template()
        replicas = self.some(0.8, replicas=self.choice([0, 1, 3, INT32, "${REPLICAS}"]))
        kinds = {
            "Deployment": ("apps/v1", {"template": template, **replicas}),
            "StatefulSet": ("apps/v1", {"template": template, **replicas}),
            "DaemonSet": ("apps/v1", {"template": template}),
            "CronJob": ("batch/v1", {"jobTemplate": {"spec": {"template": template}}}),
            "Pod": ("v1", template["spec"]),
            "Custom": ("example.com/v1", {"podTemplate": template}),
        }
        (kind,) = self.choices(list(kinds), weights=[6, 2, 1, 1, 1, 1])
        api, spec = kinds[kind]
        return obj(kind, spec, api=api, meta=template["metadata"] if kind == "Pod" else None)

    def objects(self):
        workload = self.workload()
        ports = [{"port": 80, "targetPort": self.choice(PORTS)}]
        service = {
            "selector": LABELS,
            **self.some(0.9, ports=ports),
            **self.some(0.1, clusterIP="None"),
        }
        balancer = self.some(0.3, **{"alb.ingress.kubernetes.io/target-type": "ip"})
        amount = self.choice([0, 1, 1_000_000_000, "0%", "50%", "100%", "${AMOUNT}"])
        pdb = {"selector": self.choice([{"matchLabels": LABELS}, {}, None])}
        pdb |= self.choice([{"minAvailable": amount}, {"maxUnavailable": amount}, {}])
        target = {"kind": workload["kind"], "name": "web"}
        hpa = {"scaleTargetRef": target, "maxReplicas": self.choice([1, 9, INT32])}
        others = self.some(
            0.6,
            service=obj("Service", service, meta={"annotations": balancer}),
            pdb=obj("PodDisruptionBudget", pdb, api="policy/v1"),
            hpa=obj("HorizontalPodAutoscaler", hpa, api="autoscaling/v2"),
            script=obj("ConfigMap", data={"a": "#!/bin/sh\n" + self.text(SCRIPTS)}),
        )
        # JSON parts the objects that would otherwise share a YAML anchor.
        return json.loads(json.dumps([workload, *others.values()]))

    def request(self, stdin, mode):
        version = self.choice([None, (1, 28), (1, 34)])
        facts = cluster(self.choice([None, None, None, "gke-spot", "aci"]), version)
        return CheckRequest([], stdin, facts, mode=mode, unsafe_fixes=True, timeline=True)


def check_as_a_file(odd, mode):
    text = yaml.dump_all(odd.objects(), Dumper=yaml.CSafeDumper)
    return check(odd.request(io.BytesIO(text.encode()), mode))


def check_as_live_objects(odd, mode):
    loaded = Loaded(load_objects("cluster", Origin.CLUSTER, odd.objects()))
    request = odd.request(None, mode)
    runner = RuleRunner(request.cluster, keep_timelines=True)
    results = runner.run(loaded.manifests)
    fixed = apply_fixes(runner, loaded.manifests, results, request.wants_fix)
    for change in changes_between(loaded.manifests, fixed.manifests):
        for old, new in change.manifests:
            json.dumps([json_patch(old, new), merge_patch(old, new)], allow_nan=False)
    return report_of(request, loaded, results, fixed.refused)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("run", "mode"),
    [
        (check_as_a_file, FixMode.CHECK),
        (check_as_a_file, FixMode.DIFF),
        (check_as_live_objects, FixMode.DIFF),
    ],
    ids=["a file", "a file with fixes", "live objects with fixes"],
)
def test_every_odd_pod_is_checked(run, mode):
    for seed in SEEDS:
        try:
            report = run(OddObjects(seed), mode)
            assert ([each.message for each in report.problems], report.workloads) == ([], 1)
            assert all(each.finding.message for each in report.diagnostics)
            assert all(change.diff() for change in report.changes)
        except Exception as error:
            error.add_note(f"Seed {seed} makes:\n{yaml.safe_dump_all(OddObjects(seed).objects())}")
            raise
