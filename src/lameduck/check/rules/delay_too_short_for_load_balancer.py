"""A delay that ends before a cloud load balancer has stopped sending."""

import math
from collections.abc import Iterator

from lameduck.check import mending
from lameduck.check.fault import Fault
from lameduck.check.subject import Subject
from lameduck.model.catalogue import traffic
from lameduck.model.durations import seconds


def faults(subject: Subject) -> Iterator[Fault]:
    for exposure in subject.exposures:
        balancer = exposure.balancer
        for member, _ in subject.serving(exposure) if balancer else ():
            serves_for = subject.keeps_serving(member)
            if balancer is None or serves_for is None:
                continue
            if serves_for >= max(balancer.least_delay, subject.cluster.routing_delay):
                continue
            sleep = max(balancer.advised_delay, math.ceil(subject.cluster.routing_delay) + 1)
            delay = (
                f"The {seconds(serves_for)} delay ends"
                if serves_for
                else "With no preStop delay, it stops"
            )
            yield subject.fault(
                traffic.DELAY_TOO_SHORT_FOR_LOAD_BALANCER,
                member.hook.at if member.hook else member.at["name"],
                f"{delay} before the load balancer has stopped sending requests to the pod's IP.",
                member,
                cure=mending.sleep_cure(subject, sleep, "so that the pod is deregistered first"),
                evidence=(
                    f"{exposure.via} puts it behind {balancer.title}, for which the shortest "
                    f"published delay is {balancer.least_delay}s.",
                    *filter(None, [balancer.advice_assumes]),
                ),
                fix=mending.sleep_before_stopping(subject, member, sleep),
            )
            return
