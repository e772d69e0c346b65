"""The keys of an `[[image]]` entry, which says what an image's name implies."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from lameduck.model.knowledge.schema.common import (
    KnowledgeEntry,
    Text,
    check_patterns,
    check_signals,
)


class ImageFamily(KnowledgeEntry, frozen=True):
    """Facts, such as the STOPSIGNAL, about the images that match some repositories and tags.

    If several entries match an image, each fact comes from the first that states it.
    """

    repositories: tuple[Text, ...] = ()
    """The entry covers the repositories that match these globs, or by default its `name`. An image
    on Docker Hub matches with and without `docker.io/`, and an official one by its bare name, also
    through a mirror. `*/owner/name` matches in every registry."""
    tags: str = ""
    """The entry covers only the tags in which this regex is found."""
    except_tags: str = ""
    """The entry does not cover the tags in which this regex is found."""
    since_version: Annotated[str, Meta(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9})*$")] | None = None
    """The entry covers only the tags that start with this version or a later one. A moving tag,
    such as `1.27` or `latest`, counts as its newest release."""
    before_version: Annotated[str, Meta(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9})*$")] | None = None
    """The entry covers only the tags that start with a version lower than this one."""
    server: str | None = None
    """The image runs the server of this name, unless the container has a `command`."""
    stop_signal: str | None = None
    """The image has this STOPSIGNAL. Write SIGTERM if it sets none."""
    shell: Literal["dash", "bash", "busybox", "none"] | None = None
    """The image's `sh` is `dash`, `bash` or `busybox`. With `none`, it lacks `sleep` too."""
    has_bash: bool | None = None
    """If false, the image has no `bash`."""
    runs_args: bool | None = None
    """If true, the image runs a container's `args` as a command, as it does with no entrypoint."""
    entrypoint: tuple[Text, ...] | None = None
    """The image has this ENTRYPOINT, to which a container's `args` are added."""
    not_servers: tuple[str, ...] | None = None
    """These programs in the image only share their names with known servers."""

    def __post_init__(self) -> None:
        check_signals(self.stop_signal)
        check_patterns(self.tags, self.except_tags)
        for glob in self.repositories or (self.name,):
            if glob != glob.lower():
                raise ValueError(f"{glob!r} would match nothing, as repositories are in lower case")
            if "://" in glob or glob.endswith("/"):
                raise ValueError(
                    f"{glob!r} would match nothing; write it like registry.test/team/*"
                )
            if re.search("[:@]", glob.rpartition("/")[2]):
                raise ValueError(f"{glob!r} is more than a repository; put its tag in `tags`")
