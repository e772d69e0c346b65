"""Say where a fault is in a script that the image holds, which no line of a manifest can show."""

from lameduck.model.shell.invocation import ScriptPosition
from lameduck.workload.container import Container


def cause_in_image(container: Container, place: ScriptPosition) -> tuple[str, ...]:
    """Return a sentence of evidence that says where in an image's script a fault's cause is.

    The sentence, such as `The cause is in line 3 of /start.sh.`, is the tuple's only item. It names
    the repository's file if a Dockerfile copies the script in. The tuple is empty if the script is
    not a file of the image, as when it is inline in a command or mounted from a ConfigMap.
    """
    script = place.script
    if not (script and script.file) or container.environment.file_at(script.file):
        return ()
    if in_repository := container.place_in_repository(script, place.offset):
        return (f"The cause is at {in_repository}.",)
    return (f"The cause is in line {place.line} of {script.file}.",)
