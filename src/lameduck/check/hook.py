"""A container's preStop hook, of whichever kind."""

from msgspec import Struct, field

from lameduck.check.surroundings import Surroundings
from lameduck.manifests.fields import Field
from lameduck.model.settings import normalised
from lameduck.model.shell.hooks import HookReading, read_hook

KINDS = ("exec", "sleep", "httpGet", "tcpSocket")


class Hook(Struct, frozen=True):
    at: Field
    kind: str | None
    argv: tuple[str, ...] = ()
    reading: HookReading = field(default_factory=HookReading)

    @property
    def command(self) -> Field:
        return self.at["exec"]["command"]

    @property
    def may_wait(self) -> bool:
        return self.reading.opaque or self.reading.most > 0

    @property
    def is_only_a_sleep(self) -> bool:
        reading = self.reading
        sleeps = all(
            program.rpartition("/")[2] in ("sleep", "sh", "bash", "ash", "dash", "exec")
            for program in reading.programs
        )
        return sleeps and not reading.opaque and 0 < reading.least == reading.most < float("inf")


def hook_of(container: Field, surroundings: Surroundings) -> Hook | None:
    at = container["lifecycle"]["preStop"]
    if not at:
        return None
    kind = next((each for each in KINDS if at[each]), None)
    if kind == "exec":
        command = at["exec"]["command"]
        argv = (command.text(),) if isinstance(command.value, str) else command.texts()
        return Hook(at, kind, argv, read_hook(argv, surroundings.variables, surroundings.read))
    if kind == "sleep" and (seconds := at["sleep"]["seconds"].integer()) is not None:
        return Hook(at, kind, reading=HookReading(max(seconds, 0), max(seconds, 0)))
    return Hook(at, kind, reading=HookReading(opaque=kind in ("sleep", "httpGet")))


def is_stray_hook(holder: Field, name: str) -> bool:
    """Meant as a container's preStop, and misspelt or in the wrong place."""
    return normalised(name) == "prestop" and (holder.key, name) != ("lifecycle", "preStop")
