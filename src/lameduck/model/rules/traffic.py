"""The rules about requests and jobs lost at shutdown, and clients that delay a program's exit."""

from lameduck.model.findings import Rule, Severity

EXIT_WITH_WORK_IN_FLIGHT = Rule(
    "exit-with-work-in-flight",
    Severity.ERROR,
    title="The program abandons requests that it had taken",
    cause="It exits on the signal without draining, or its own drain timeout is shorter than "
    "its requests. The exit code is often 0.",
    evidence="Requests that the server had taken ended with no answer, a cut body or an error "
    "status, before any SIGKILL.",
    cure="On the stop signal, stop accepting connections, wait for running requests and only "
    "then exit. Keep the server's drain timeout above its slowest request.",
)

ONLY_SLEEP_SAVES_WORK = Rule(
    "only-sleep-saves-work",
    Severity.WARNING,
    title="Only the preStop sleep saves running requests",
    cause="The program cuts its requests on the stop signal. Those of the rehearsal ended during "
    "the sleep, but a slower one is lost. With a 5s sleep and a 1s routing delay, that is any "
    "request that takes over 4s.",
    evidence="No routed request was lost, and one more, sent just before the signal, was cut.",
    cure="On the stop signal, wait for running requests and only then exit. If the program cannot, "
    "keep the sleep longer than the routing delay plus its slowest request.",
)

PORT_CLOSED_WHILE_ROUTED = Rule(
    "port-closed-while-routed",
    Severity.ERROR,
    title="The port closes while traffic is still routed to the pod",
    cause="Kubernetes signals a pod and removes it from its Services at the same time. Proxies "
    "and load balancers learn of it later, and until then they send new connections.",
    evidence="New connections were refused or dropped within the routing delay. In a manifest, a "
    "pod behind a Service that has no delay is a warning. It is a note where a delay saves "
    "nothing, as for an exporter, a controller, a lone store or a broker. The recorder reports a "
    "ready pod behind a Service that stopped serving within the routing delay.",
    cure="Add a preStop sleep that outlasts the routing delay, and count it in the grace period.",
)

ACCEPTED_NEVER_ANSWERED = Rule(
    "accepted-never-answered",
    Severity.ERROR,
    title="Connections are accepted and never answered",
    cause="The kernel completes handshakes while the port is open. A server that has stopped "
    "taking work leaves them in its queue, and they are reset when it exits.",
    evidence="Requests connected, waited, and were reset without having been read.",
    cure="Add a preStop sleep that outlasts the routing delay and the time that requests wait "
    "in the queue.",
)

REJECTS_WHILE_DRAINING = Rule(
    "rejects-while-draining",
    Severity.ERROR,
    title="The server answers new requests with errors while it drains",
    cause="Some servers answer 503 from the signal on. Traffic is still routed for a while, and "
    "keep-alive clients stay on the pod until it closes their connections.",
    evidence="Requests sent after the stop began got an unexpected status.",
    cure="Fail only the readiness check. Serve the requests that still come, and send "
    "`Connection: close` with each answer so that clients move on.",
)

KEEPALIVE_HOLDS_PROCESS = Rule(
    "keepalive-holds-process",
    Severity.ERROR,
    title="Keep-alive clients keep the program from exiting",
    cause="kube-proxy leaves established connections on a stopping pod, and a preStop sleep does "
    "not move them. A server that waits for clients to hang up waits until SIGKILL.",
    evidence="The port closed, but the server went on offering keep-alive until SIGKILL.",
    cure="While draining, close idle connections and send `Connection: close` with each answer.",
)

STREAM_HOLDS_PROCESS = Rule(
    "stream-holds-process",
    Severity.ERROR,
    title="The server waits for streams that never end",
    cause="It drains by waiting for its requests, and a WebSocket, an event stream or a gRPC watch "
    "is one that lasts for ever. No grace period is long enough.",
    evidence="It took the stop signal, and the streams were still open when SIGKILL cut them.",
    cure="On the stop signal, end each stream in its own protocol, so that its client reconnects: "
    "close a WebSocket with 1001 or 1012, finish an event stream's answer, return UNAVAILABLE, or "
    "close an idle TCP connection.",
)

JOB_LOST = Rule(
    "job-lost",
    Severity.ERROR,
    title="Work that had been accepted is never done",
    cause="A worker was killed in mid-job, or a server exited with a background task that it had "
    "already answered with 202. The exit code is often 0.",
    evidence="The user's `--verify` command failed after the stop.",
    cure="On the stop signal, take no new work and wait for what is running. Or keep the work in a "
    "queue, and acknowledge it only when it is done.",
)

KEEPALIVE_RACE = Rule(
    "keepalive-race",
    Severity.WARNING,
    title="A request crosses with the closing of an idle connection",
    cause="HTTP/1.1 lets a server close an idle connection at any time, and a client may be "
    "sending just then. Most clients retry an idempotent request; few retry a POST.",
    evidence="A request on a reused connection was closed before any answer, and the server had "
    "not begun to work on it. It is counted apart from lost requests.",
    cure="Let clients or the proxy in front retry on a closed connection. A server narrows the "
    "race by sending `Connection: close` for a while before it closes idle connections.",
)

DELAY_TOO_SHORT_FOR_LOAD_BALANCER = Rule(
    "delay-too-short-for-load-balancer",
    Severity.WARNING,
    title="The delay ends before a cloud load balancer stops sending",
    cause="A load balancer that targets pod IPs learns of a stop through its cloud's API, which "
    "takes far longer than kube-proxy. Readiness gates do not delay a stopping pod.",
    evidence="AWS IP targets with a delay under 10 s, or a GKE NEG with one under 40 s: the "
    "shortest that each vendor has published.",
    cure="Lengthen the preStop sleep, and the grace period with it.",
)

DELAY_TOO_SHORT_FOR_HEALTH_CHECK = Rule(
    "delay-too-short-for-health-check",
    Severity.WARNING,
    title="The delay ends before a load balancer's health check fails the node",
    cause="With `externalTrafficPolicy: Local`, a node passes traffic only to its own pods. The "
    "load balancer goes on sending to it until several health checks in a row have failed.",
    evidence="The delay is below the checks' interval times their threshold, from the Service's "
    "annotations or the cloud's defaults. It is a note if the cloud is not known.",
    cure="Lengthen the preStop sleep and the grace period, or make the health check quicker.",
)

DELAY_TOO_SHORT_FOR_DNS = Rule(
    "delay-too-short-for-dns",
    Severity.WARNING,
    title="The port closes while DNS caches still hold the pod's address",
    cause="Clients of a headless Service get the pods' own addresses from DNS. A stopping pod "
    "leaves the records at once, but CoreDNS is usually set to cache them for 30 s.",
    evidence="Only a headless Service leads to a pod whose delay is under 30 s. It is a warning if "
    "there is no delay, and the Service has a gRPC port or another object names it as an address. "
    "For a StatefulSet it is at most a note.",
    cure="Add a preStop sleep that outlasts the DNS cache, or have clients retry another address.",
)

SERVICE_KEEPS_STOPPING_PODS = Rule(
    "service-keeps-stopping-pods",
    Severity.WARNING,
    title="The Service never stops routing to a stopping pod",
    cause="With `publishNotReadyAddresses`, a pod's endpoint counts as ready until the pod is "
    "gone, so no delay is long enough.",
    evidence="A Service that carries traffic has it set. It is a note if that Service may be only "
    "for the pods to find each other.",
    cure="Remove publishNotReadyAddresses. If the pods must find each other before they are ready, "
    "give them a second, headless Service for that.",
)

SIDECAR_EXITS_FIRST = Rule(
    "sidecar-exits-first",
    Severity.WARNING,
    title="A proxy or sidecar stops while the app still needs it",
    cause="Ordinary containers are all signalled together. A database or mesh proxy then exits "
    "while the app is still in its hook or draining.",
    evidence="A known proxy, a mesh's injected one, or a container that another calls on "
    "localhost, which stops sooner than the container that uses it. An injected proxy "
    "gets only a note if it may be a native sidecar, as it is by default from Istio "
    "1.27 and Linkerd 2.20.",
    cure="Make it a native sidecar (Kubernetes 1.29), or give it a preStop sleep that outlasts "
    "the app.",
)
