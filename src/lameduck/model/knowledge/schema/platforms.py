"""The keys of the entries for kinds of node, cloud load balancers and tools that drain nodes."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from msgspec import field

from lameduck.model.knowledge.schema.common import (
    Configurable,
    KnowledgeEntry,
    SettingNames,
    StrictTable,
    Text,
    TimeLimit,
    check_patterns,
)


class Platform(KnowledgeEntry, frozen=True):
    """A kind of node, such as a spot node, that can give a pod less than its grace period.

    Users select one by passing its name to `--platform`.
    """

    title: str = ""
    """Messages call the nodes by this plural, such as `EC2 spot nodes`. It is required."""
    labels: dict[Text, str] = field(default_factory=dict)
    """Any one of these, as a node label or a tolerated taint, marks the platform. A value is a
    glob, and an empty one matches any value."""
    unless: tuple[str, ...] = ()
    """The labels that match these globs mark another platform that has the same label or taint."""
    only_with: tuple[str, ...] = ()
    """If any globs are given, the platform applies only with a label that matches one of them."""
    node_names: tuple[Text, ...] = ()
    """The names of the platform's nodes start with one of these texts."""
    maker: str = ""
    """Where other platforms have the same labels, this regex finds a name that is this one's."""
    cap: TimeLimit | None = None
    """The platform gives a pod at most this long to stop."""
    when: str = "at most"
    """Messages put this text after the cap to say when it applies."""
    past_the_cap: str = ""
    """Where a longer stop is not simply cut short, this sentence says what happens."""
    ignores_grace: bool = False
    """If true, the platform deletes containers at once, whatever their grace period."""
    rejects_hooks: bool = False
    """If true, the platform refuses to start a pod that has a lifecycle hook."""
    exempting_annotation: tuple[str, str] | None = None
    """The platform's limits do not apply to a pod with this annotation, given as `[key, value]`."""

    def __post_init__(self) -> None:
        check_patterns(self.maker)
        if self.cap == 0:
            raise ValueError("for a platform that gives no time, write `ignores-grace = true`")
        if not self.title:
            raise ValueError('a platform needs a `title`, such as "our spot nodes"')

    @property
    def id(self) -> str:
        """The platform's name in lower case, as `--platform` matches it."""
        return self.name.lower()

    def has_label(self, key: str, value: str) -> bool:
        """Return whether a node label or taint with this key and value marks this kind of node."""
        return key in self.labels and fnmatchcase(value.lower(), self.labels[key].lower() or "*")

    def is_ruled_out_by(self, keys: Collection[str]) -> bool:
        """Return whether a node whose labels have these keys cannot be of this platform.

        This tells apart platforms that share a label, such as the spot nodes of two clouds. It is
        true if the node has a key that the platform's entry forbids (its `unless` globs), or if the
        entry requires one of some keys (its `only_with` globs) and the node has none of them.
        """

        def has_any(globs: tuple[str, ...]) -> bool:
            return any(fnmatchcase(key, glob) for glob in globs for key in keys)

        return has_any(self.unless) or (bool(self.only_with) and not has_any(self.only_with))

    def is_confirmed_by(self, names: Iterable[str]) -> bool:
        """Return whether any of `names`, such as a node's labels, names this platform's vendor.

        This tells apart platforms that use the same labels. The names are searched with the regex
        in the field `maker`, such as `azure|aci`. Return True if the platform has no such regex.
        """
        return not self.maker or any(re.search(self.maker, each) for each in names)


class LoadBalancer(KnowledgeEntry, frozen=True, kw_only=True):
    """A cloud load balancer that sends requests straight to pod IPs.

    The delays are in seconds.
    """

    title: str
    """Messages call the load balancer by this phrase."""
    least_delay: int
    """This is the shortest preStop sleep that the vendor has published."""
    advised_delay: int
    """A fix adds a preStop sleep of this length."""
    advice_assumes: str = ""
    """This sentence says what else the advised delay depends on."""


class HealthCheck(KnowledgeEntry, frozen=True, kw_only=True):
    """How a cloud's load balancer checks the nodes of a Service whose traffic policy is `Local`.

    `default_interval`, in seconds, and `default_failures` apply where no annotation is set.
    """

    title: str
    """Messages call the load balancer by this phrase."""
    marks: tuple[Text, ...]
    """One of these texts is in the name of an annotation of the Service, or in its class."""
    platforms: tuple[Text, ...] = ()
    """The names of the cloud's platforms start with one of these texts."""
    interval: tuple[Text, ...] = ()
    """These annotations set the time between two checks."""
    unit: float = 1.0
    """That time counts in units of this many seconds."""
    failures: tuple[Text, ...] = ()
    """These annotations set how many checks must fail before the node gets no more traffic."""
    default_interval: int
    default_failures: int


class DrainerTimeout(StrictTable, frozen=True):
    """A setting that limits how long a node-draining tool waits for a pod to terminate.

    `default` is the limit in seconds if the setting is not given, or None if there is then none.
    `advice` is added to the finding.
    """

    setting: SettingNames
    default: TimeLimit | None = None
    advice: str = ""


class NodeDrainer(Configurable, frozen=True):
    """A tool that drains nodes and stops waiting for a slow pod after a timeout.

    The entry's `name` is the name of the tool's container image.
    """

    timeouts: tuple[DrainerTimeout, ...] = ()
    """The drainer stops waiting for a pod when the shortest of these has passed."""
    unless: SettingNames = ()
    """The timeouts do not apply if this setting has any value but `false`."""
    exempting_annotation: tuple[str, str] | None = None
    """The drainer does not evict a pod with this annotation, given as `[key, value]`."""
