"""The keys that say in which situations a server stops in another way, or does harm."""

from typing import Annotated, Literal

from msgspec import Meta

from lameduck.model.knowledge.schema.common import (
    SettingNames,
    StrictTable,
    Text,
    TimeLimit,
    check_patterns,
    check_setting_names,
)


class SettingCondition(StrictTable, frozen=True):
    """A condition that a server's setting has one of the listed values.

    `setting` lists the setting's names. Each value is a pattern in lower case, in which `*` matches
    any text. An empty value matches a setting that is not set. A flag with no value counts as
    `true`.
    """

    setting: Annotated[SettingNames, Meta(min_length=1)]
    values: tuple[str, ...] = ("*",)

    def __post_init__(self) -> None:
        check_setting_names(*self.setting)


class Situation(StrictTable, frozen=True, kw_only=True):
    """The conditions under which a fact about a server holds. All that are given must be met."""

    when: tuple[SettingCondition, ...] = ()
    """Each of these settings has one of its values."""
    unless: tuple[SettingCondition, ...] = ()
    """None of these settings has one of its values."""
    hook: str = ""
    """This regex is found in the container's preStop hook, or in a script that the hook runs."""
    before_version: Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)*$")] | None = None
    """The image's tag gives a version of the server that is lower than this one."""

    def __post_init__(self) -> None:
        check_patterns(self.hook)


class Variant(Situation, frozen=True, kw_only=True):
    """Another way in which a server stops, if it has a certain setting, version or preStop hook.

    The inherited fields say when the variant applies. Each field below then replaces the `Server`
    field of the same name, unless it is None.
    """

    graceful: tuple[str, ...] | None = None
    abrupt: dict[str, str] | None = None
    drain: SettingNames | None = None
    default_drain: TimeLimit | None = None
    workers_die_of_signal: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.when or self.unless or self.hook or self.before_version):
            raise ValueError("a `variant` needs `when`, `unless`, `hook` or `before-version`")


class Pitfall(Situation, frozen=True, kw_only=True):
    """A situation in which a server's stop does harm, although the server gets the right signal.

    `cure` is the advice, and `severity` is that of the finding.
    """

    effect: Text
    """This sentence says what goes wrong."""
    cure: Text
    severity: Literal["warning", "note"] = "warning"
    unless_hook: str = ""
    """No harm is done if this regex is found in the preStop hook of one of the pod's containers."""
    beside: tuple[Text, ...] = ()
    """Another container of the pod runs one of these servers."""
    replicated: bool = False
    """If true, the workload may have more than one replica."""
    ephemeral: bool = False
    """If true, the container mounts no volume that outlives its pod."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_patterns(self.unless_hook)


class BlockedProbe(StrictTable, frozen=True):
    """A configuration in which a server cannot answer a liveness probe during a request or job."""

    when: tuple[SettingCondition, ...]
    """All of these conditions hold in that configuration."""
    cure: str
    """This is the advice to give."""
    command: str = ""
    """This regex matches the exec probes that are blocked. If it is empty, httpGet probes are."""
    work_limit: SettingNames = ()
    """This setting limits one request or job. If it is empty, the server's drain time is used."""
