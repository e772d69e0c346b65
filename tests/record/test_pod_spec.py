"""What the rules of `check` are given of a live pod."""

import json

from lameduck.check.ignores import AnnotationPolicy
from lameduck.kube.objects import Meta
from lameduck.record.pod_spec import findings_in_spec


def test_a_default_that_an_unread_config_map_may_override_is_no_error():
    def errors(**fields):
        hook = {"preStop": {"exec": {"command": ["sh", "-c", "sleep ${DELAY:-60}"]}}}
        pod = {"spec": {"containers": [{"name": "a", "image": "a", "lifecycle": hook, **fields}]}}
        found = findings_in_spec(
            Meta("a"), json.dumps(pod).encode(), {"hook-exceeds-grace"}, AnnotationPolicy.ALLOW
        )
        return [each.rule for each in found if each.severity == "error"]

    assert errors() == ["hook-exceeds-grace"]
    assert errors(envFrom=[{"configMapRef": {"name": "settings"}}]) == []
