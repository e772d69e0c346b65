"""The keys of a `[[server]]` entry, which says how a program behaves when it is told to stop."""

import re
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import asdict

from lameduck.model.knowledge.schema.common import (
    Configurable,
    SettingNames,
    StrictTable,
    Text,
    TimeLimit,
    check_patterns,
    check_setting_names,
    check_signals,
)
from lameduck.model.knowledge.schema.situations import BlockedProbe, Pitfall, Situation, Variant


class Proxy(StrEnum):
    """Whether a sidecar proxy takes the app's incoming requests, or is one that the app calls."""

    IN_FRONT = "in-front"
    """The proxy takes the app's requests, and drains them by itself."""
    BEHIND = "behind"
    """The app needs the proxy for as long as the app runs."""


class ServerRole(StrEnum):
    """A kind of server for which a delay before the stop may save its clients nothing."""

    STORE = "store"
    """A database or cache, whose clients hold connections open and reconnect when they close."""
    BROKER = "broker"
    """A member of a cluster whose clients use a Service at most to find the pods themselves."""
    EXPORTER = "exporter"
    """A program whose port is only scraped for metrics."""


class DrainMode(StrictTable, frozen=True):
    """A server setting that turns graceful shutdown on or off, with the values that mean each."""

    setting: Annotated[SettingNames, Meta(min_length=1)]
    on: str
    off: str


class Pid1Exit(StrictTable, frozen=True):
    """An error code with which a server exits on the stop signal only because it runs as PID 1.

    Such a server raises the signal again to end itself, which has no effect on PID 1. `why` is a
    sentence that tells the user so. `cure` is the advice, and if it is empty, the server's general
    advice on graceful shutdown is given.
    """

    code: Annotated[int, Meta(ge=1, le=255)]
    why: Text
    cure: str = ""


class Server(Configurable, frozen=True):
    """A description of how one server, proxy, worker or framework behaves when it is told to stop.

    The entry's `name` is the name of the program's executable.
    """

    aliases: tuple[Text, ...] = ()
    """The executable also has these names."""
    role: ServerRole | None = None
    """The server is a `store`, a `broker` whose clients find its pods themselves, or an `exporter`
    that is only scraped. A delay before such a server stops may save nothing."""
    runs_on: str = ""
    """The server is built on this other one, whose `post-only-paths` and `how-to-drain` it uses."""
    app_decides: bool = False
    """If true, the entry is a runtime such as `node`, whose app's own code decides how it stops.
    The program then counts as unknown."""
    starts: str = ""
    """The entry is a product's command that runs this other server, whose entry then applies."""
    title: Text | None = None
    """The server gives its processes a title that starts with this text, not with its name."""
    command_pattern: str | None = None
    """The server is known by this regex in the command line of the runtime that it `runs-on`, or of
    a program that is not otherwise known."""
    config_marker: str = ""
    """The server is known by this text in one of its `config-sources`."""
    npm_package: str | None = None
    """`rehearse` knows the server by this dependency in the package.json of a `node` command."""
    always_catches: tuple[str, ...] = ()
    """`rehearse` knows a program of any name as this one if it catches all of these signals."""
    server_headers: tuple[Text, ...] = ()
    """`rehearse` knows the server by these names in a `Server` header, written in lower case."""
    images: tuple[Text, ...] = ()
    """The repositories of its official images end in these names. In `php:fpm`, `fpm` is a word
    of the tag."""
    image_stop_signal: str | None = None
    """Its official images set this STOPSIGNAL."""
    tags_without_it: str | None = None
    """The official images whose tags match this regex are from before STOPSIGNAL was set."""
    graceful: tuple[str, ...] = ()
    """The server drains on these signals. The usual one comes first."""
    abrupt: dict[str, str] = field(default_factory=dict)
    """On each of these signals the server drops its work, in the way that the text says."""
    waits_for_clients_on: tuple[str, ...] = ()
    """On these graceful signals the server waits until every client has left, however idle."""
    awaits_headers: bool = False
    """If true, a draining server waits for the rest of a request's headers, so that `rehearse`
    counts it as a loss when such a request is cut."""
    drops_unsent_answers: bool = False
    """If true, even a draining server exits with small answers that a client has not read, so that
    `rehearse` does not count those as lost."""
    no_handler: bool = False
    """If true, the server installs no signal handler."""
    handler_flags: tuple[str, ...] = ()
    """With one of these flags, a server with `no-handler` does install a handler."""
    needs_php_extension: str = ""
    """The server installs its handlers only if PHP has this extension, which the official `php`
    images lack."""
    catches_unasked: bool = False
    """If true, the runtime catches SIGTERM for an app that has no handler, and raises it again."""
    reraises: bool = False
    """If true, the server ends a graceful stop by dying of the signal."""
    pid1_exit: Pid1Exit | None = None
    """The server exits with this `code` only because it is PID 1. `why` is the explanation, and
    `cure` the advice, which by default is `how-to-drain`."""
    workers_die_of_signal: bool = False
    """If true, the server's workers drop their work if the stop signal reaches them too."""
    second_signal_aborts: bool = False
    """If true, a second signal cuts the server's drain short."""
    sigterm_variable: str = ""
    """The server treats SIGTERM as the signal that this environment variable names."""
    stop_commands: dict[str, str] = field(default_factory=dict)
    """A hook's command that matches one of these regexes sends the signal or request given."""
    drains_if_given: str | None = None
    """If this text is in the server's configuration, it drains on an abrupt signal too."""
    may_drain_if_given: str | None = None
    """If this regex is in its flags or variables, an unseen file may make the server drain."""
    delay: SettingNames = ()
    """This setting says for how long the server goes on serving after the signal."""
    default_delay: TimeLimit = 0.0
    """The server goes on serving for this long if `delay` is not set."""
    drain: SettingNames = ()
    """This setting says how long the server may then take to finish its work."""
    default_drain: TimeLimit | None = None
    """The server may take this long to finish its work if `drain` is not set."""
    drain_anywhere: SettingNames = ()
    """These names for the drain time are so distinctive that they count in any container whose
    own program has no known timing, as when an entrypoint or `java` starts the server."""
    drain_mode: DrainMode | None = None
    """The values `on` and `off` of this `setting` turn the server's drain on and off."""
    drains_only_if_set: bool = False
    """If true, the drain time is 0 by default, so even a graceful signal cuts the work."""
    request_timeout: SettingNames = ()
    """This setting says for how long the server lets one request run."""
    variant: tuple[Variant, ...] = ()
    """In each of these [situations](check-servers.md#situations), its `graceful`, `abrupt`,
    `drain`, `default-drain` and `workers-die-of-signal` replace the server's own."""
    unsafe_setting: tuple[Pitfall, ...] = ()
    """In each of these situations, the first setting in `when` makes the stop do harm. `effect`
    says how, and `cure` is the advice."""
    needed_hook: tuple[Pitfall, ...] = ()
    """In each of these situations, the stop does harm without a hook that matches `unless-hook`."""
    harmful_hook: tuple[Pitfall, ...] = ()
    """In each of these situations, a preStop hook that matches `hook` does harm."""
    needed_by_hook: str = ""
    """The server has to keep running during another container's hook that matches this regex."""
    runs_jobs_as: str | None = None
    """The server is a job worker when it has this subcommand, or always if the text is empty."""
    blocked_probe: BlockedProbe | None = None
    """While each `setting` in `when` has one of its `values`, one piece of work blocks an httpGet
    probe, or an exec probe that matches `command`, for up to `work-limit`. `cure` is the advice."""
    proxy: Proxy | None = None
    """As a sidecar, the server is `in-front` of the app or `behind` it."""
    needs_proxy: bool = False
    """If true, only a proxy in the same pod can use the server, as with FastCGI."""
    injected: bool = False
    """If true, a service mesh injects the server, as a container that has the server's name."""
    injected_ports: tuple[int, ...] = ()
    """The injected container listens on these ports, which no manifest declares."""
    post_only_paths: tuple[Text, ...] = ()
    """These paths of the server's admin port act only on a POST, so an httpGet hook fails."""
    drain_limit: str | None = None
    """`rehearse` quotes this text to set the drain time, with `{seconds}` for the value."""
    how_to_drain: str | None = None
    """This advice makes the server finish its work, where no signal does."""
    same_change_exits: bool = False
    """If true, `how-to-drain` also makes the server exit once it has drained."""
    drains_in_a_handler: bool = False
    """If true, `how-to-drain` is a handler for SIGTERM, and `rehearse` rewrites it for the signal
    that the server really gets."""
    how_to_keep_answering: str | None = None
    """This advice keeps the server from turning requests away while it drains."""
    how_to_redeliver: str | None = None
    """This advice has a job that was cut run again."""
    how_to_queue_less: str | None = None
    """This advice keeps requests from waiting in the server's queue."""

    def __post_init__(self) -> None:
        check_signals(*self.graceful, *self.abrupt, self.image_stop_signal)
        check_signals(*self.always_catches, *self.waits_for_clients_on)
        check_patterns(self.command_pattern, self.needed_by_hook)
        if self.waits_for_clients_on and not {*self.graceful[:1]} - {*self.waits_for_clients_on}:
            raise ValueError("`graceful` must begin with a signal not in `waits-for-clients-on`")
        check_setting_names(*self.delay, *self.drain, *self.drain_anywhere, *self.request_timeout)
        if not self.unit:
            raise ValueError("`unit` must be more than 0, such as 0.001 for milliseconds")
        probe_command = self.blocked_probe.command if self.blocked_probe else None
        check_patterns(self.tags_without_it, self.may_drain_if_given, probe_command)
        check_patterns(*self.stop_commands)
        if both := self.abrupt.keys() & self.graceful:
            raise ValueError(f"{min(both)} is in both `graceful` and `abrupt`")
        if self.abrupt and not (self.graceful or self.how_to_drain):
            raise ValueError("a server with `abrupt` needs `graceful` or `how-to-drain`")
        if self.drains_only_if_set and not self.drain:
            raise ValueError("a server with `drains-only-if-set` needs `drain`")
        if re.search("[{}]", (self.drain_limit or "").replace("{seconds}", "")):
            raise ValueError("`drain-limit` may have no braces but those of {seconds}")
        if self.starts and not self.command_pattern:
            raise ValueError("a server with `starts` needs `command-pattern`")
        self._check_config_files()
        self._check_situations()

    def _check_config_files(self) -> None:
        keys = [name for name in (*self.delay, *self.drain) if name[0] not in "-$"]
        if keys and not (self.config_files or self.config_annotation or self.config_map_flag):
            raise ValueError(f"{keys[0]!r} is no --flag or $VARIABLE, so it needs `config-files`")
        if self.config_flags and not self.config_files:
            raise ValueError("a server with `config-flags` needs `config-files`")
        for path in (*self.config_paths, *self.config_sources):
            if not self.format_of(path):
                raise ValueError(f"{path!r} has no format, as it matches none of `config-files`")

    def _check_situations(self) -> None:
        if not all(each.when for each in self.unsafe_setting):
            raise ValueError("an `unsafe-setting` needs `when`")
        if not all(each.unless_hook for each in self.needed_hook):
            raise ValueError("a `needed-hook` needs `unless-hook`")
        if not all(each.hook for each in self.harmful_hook):
            raise ValueError("a `harmful-hook` needs `hook`")
        for variant in self.variant:
            self.in_variant(variant)

    def in_variant(self, variant: Variant) -> "Server":
        """Return a copy of this server's entry, with each key that `variant` sets replaced.

        A variant says how the server stops with a certain setting, version or hook. The copy has no
        variants of its own.
        """
        keys = (key for key in Variant.__struct_fields__ if key not in Situation.__struct_fields__)
        changes = {key: value for key in keys if (value := getattr(variant, key)) is not None}
        return Server(**{**asdict(self), **changes, "variant": ()})

    @property
    def programs(self) -> tuple[str, ...]:
        """All the names that the server's executable has."""
        return (self.name, *self.aliases)

    @property
    def how_to_exit(self) -> str | None:
        """Advice on making the server exit after its last request, even if clients stay connected.

        It is None unless the change that makes this server finish its requests has that effect too.
        """
        return self.how_to_drain if self.same_change_exits else None

    def drops_work_on(self, signal: str) -> bool:
        """Return whether the server is known not to shut down gracefully on this signal.

        That is so if the server's entry lists the signal as one on which it drops its work, or if
        the entry lists signals for a graceful shutdown and this is not one of them.
        """
        return signal in self.abrupt or (bool(self.graceful) and signal not in self.graceful)

    def effect_of(self, signal: str) -> str:
        """Return a sentence on what the server does on a signal other than the one it should get.

        It has the form "On SIGTERM NAME does not drain; it drains on SIGQUIT."
        """
        drains = f"; it drains on {self.graceful[0]}" if self.graceful else ""
        if signal in self.waits_for_clients_on:
            return (
                f"On {signal} {self.name} waits until every client has left, however idle; on "
                f"{self.graceful[0]} it disconnects them and stops."
            )
        return f"On {signal} {self.name} {self.abrupt.get(signal, 'does not drain')}{drains}."
