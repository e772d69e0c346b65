"""Recognise Kubernetes kinds by the names and short names that kubectl accepts."""

_SHORT_NAMES = {
    "Pod": "po",
    "Node": "no",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "ReplicaSet": "rs",
    "CronJob": "cj",
    "Job": "job",
    "Rollout": "ro",
}
_BY_SPELLING = {
    spelling: kind
    for kind, short in _SHORT_NAMES.items()
    for spelling in (short, kind.lower(), f"{kind.lower()}s")
}


def kind_named(text: str) -> str | None:
    """Return the kind that kubectl means by the text, such as `Deployment` for `deploy`.

    Only Pod, Node and the common kinds of workload are known. Any other text gives None.
    """
    return _BY_SPELLING.get(text.lower().partition(".")[0])


def spelled_out(reference: str) -> str:
    """Spell out the kind in a KIND/NAME reference, so that `deploy/web` gives `Deployment/web`.

    The reference is returned unchanged unless its kind is Pod, Node or a common kind of workload.
    """
    kind, slash, name = reference.partition("/")
    return f"{kind_named(kind) or kind}/{name}" if slash else reference
