"""Find other users of a container's start script, which an `exec` in it would break."""

import posixpath
import re
from functools import lru_cache

from lameduck.manifests.fields import Field
from lameduck.model.shell import syntax
from lameduck.model.shell.invocation import ScriptPosition
from lameduck.model.shell.tails import may_name
from lameduck.workload.container import Container
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import PodTemplate

_NEARBY_SCRIPTS = ("*.sh", "*/*.sh", "*/*/*.sh")


def exec_breaks_others(place: ScriptPosition, container: Container, inventory: Inventory) -> bool:
    """Return whether putting `exec` before a command in a script file may break its other users.

    `place` is the command's position in a script that `container` runs. There are two such risks.
    One is that a container, a ConfigMap or a `.sh` file near the Dockerfile sources a file of that
    name, and so would never get control back. The other is that the command is like `"$@"` and some
    container passes it the name of one of the script's functions, which `exec` cannot run.
    """
    script = place.script
    if not (script and script.file and (block := syntax.parse(script.text or ""))):
        return False
    words = _words_and_files(inventory)
    commands = [each for each in syntax.commands_in(block) if each.offset == place.offset]
    named = syntax.functions_in(block).keys() & words
    if any(may_name(command, name) for command in commands for name in named):
        return True
    build = container.image.build
    files = (
        [file for glob in _NEARBY_SCRIPTS for file in build.context_files(glob)] if build else []
    )
    texts = (*words, *(file.text for file in files))
    name = posixpath.basename(script.file)
    sources_it = re.compile(
        rf"""(?:^|[;&|({{]|\b(?:then|else|do) )[ \t]*(?:\.|source) +(?:[^;&|\n]*/|["'])?"""
        rf"{re.escape(name)}(?![\w./-])",
        re.MULTILINE,
    )
    return any(name in text and sources_it.search(text) for text in texts)


@lru_cache(maxsize=1)
def _words_and_files(inventory: Inventory) -> frozenset[str]:
    """Return each word of every container's `command` and `args`, and every ConfigMap's values."""
    holders = inventory.each(inventory.templates, _command_fields)
    holders += (each.root["data"] for each in inventory.of_kind("ConfigMap"))
    values = (each.value for holder in holders for each in holder.descendants())
    return frozenset(each for each in values if isinstance(each, str))


def _command_fields(template: PodTemplate) -> list[Field]:
    containers = (*template.spec["initContainers"], *template.spec["containers"])
    return [at[key] for at in containers for key in ("command", "args")]
