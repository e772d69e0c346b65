"""The options by which `watch`, `drain` and the controller judge a pod behind a Service."""

import click

from lameduck.check.ignores import AnnotationPolicy
from lameduck.cli import params
from lameduck.record.routing import RoutingOptions

CONFIG_WITH_ROUTING_OPTION = click.Option(
    ["--config"],
    type=params.EXISTING_FILE,
    is_eager=True,
    expose_value=False,
    callback=params.config_callback("routing_delay"),
    help="The config file, for your own servers, routing delay and ignored findings.  "
    f"[default: the nearest {params.CONFIG_FILE}]",
)


def routing_options(delay: float) -> RoutingOptions:
    """Return the settings for judging whether a pod stopped while a Service still routed to it.

    `delay` is the value of --routing-delay: the seconds for which new connections keep arriving
    after a pod is told to stop. The result also has the `ignore` entries of the current command's
    config file, which name findings to hide, and its `ignore-annotations` setting.
    """
    config = click.get_current_context().meta.get("config")
    if not config:
        return RoutingOptions(delay)
    policy = config.options.get("ignore_annotations", AnnotationPolicy.ALLOW)
    return RoutingOptions(delay, config.ignores, AnnotationPolicy(policy))
