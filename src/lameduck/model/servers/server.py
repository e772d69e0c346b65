"""What is recorded of a server."""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec import Struct


class Proxy(Enum):
    """Its place when it is a sidecar."""

    IN_FRONT = auto()
    """It takes the app's requests, and drains them by itself."""
    BEHIND = auto()
    """The app needs it for as long as the app runs."""


class Server(Struct, frozen=True, eq=False):
    name: str
    source: str
    aliases: tuple[str, ...] = ()
    title: str | None = None
    """How the title that it gives its processes starts, if not with its name."""
    images: tuple[str, ...] = ()
    """The ends of its images' repositories, or `repository:word` for a word of the tag."""
    graceful: tuple[str, ...] = ()
    """The signals on which it drains, the usual one first. Empty where no signal ensures that."""
    abrupt: Mapping[str, str] = {}
    """What it does instead on other signals that it is likely to get."""
    drains_if_given: str | None = None
    """A word in its configuration that makes an abrupt signal graceful."""
    image_stop_signal: str | None = None
    """STOPSIGNAL of its official image."""
    tags_without_it: str | None = None
    """A pattern for the tags from before that was set."""
    delay: tuple[str, ...] = ()
    """Settings for how long it goes on serving after the signal."""
    default_delay: float = 0.0
    drain: tuple[str, ...] = ()
    """Settings for how long it may then take to finish its work."""
    default_drain: float | None = None
    unit: float = 1.0
    """Of a bare number in those settings, in seconds."""
    drains_only_if_set: bool = False
    """Its default is 0, so even the graceful signal cuts its work."""
    drain_limit: str | None = None
    """How to set its drain time, with `{seconds}` for the value."""
    runs_jobs_as: str | None = None
    """The subcommand with which it is a job worker; empty if it always is."""
    proxy: Proxy | None = None
    no_handler: bool = False
    second_signal_aborts: bool = False
    reraises: bool = False
    """It ends a graceful stop by dying of the signal."""
    catches_unasked: bool = False
    """The runtime catches SIGTERM even if the app has no handler, and then only raises it again."""
    how_to_drain: str | None = None
    """The change that makes it finish its work, where no signal or setting does."""
    how_to_exit: str | None = None
    """The change that makes it exit once it has drained, whatever its clients do."""
    how_to_queue_less: str | None = None

    @property
    def programs(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    def drops_work_on(self, signal: str) -> bool:
        return signal in self.abrupt or (bool(self.graceful) and signal not in self.graceful)

    def effect_of(self, signal: str) -> str:
        """The sentence for a signal that it drops work on."""
        drains = f"; it drains on {self.graceful[0]}" if self.graceful else ""
        return f"On {signal} {self.name} {self.abrupt.get(signal, 'does not drain')}{drains}."
