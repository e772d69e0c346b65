"""Render a check's report as SARIF 2.1.0, for code scanning."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lameduck import __version__
from lameduck.check.report import CheckReport, Diagnostic
from lameduck.manifests.excerpts import template_of
from lameduck.model.findings import Finding, Rule
from lameduck.output.check.coverage import describe
from lameduck.output.check.data import coverage_text, without_repeats


def report_as_sarif(report: CheckReport, shown: Sequence[Diagnostic]) -> dict[str, Any]:
    """Return a SARIF log with the findings in `shown`, and the inputs that could not be read.

    A finding that several kustomize overlays or Helm releases share gets one SARIF result.
    """
    rules = list(dict.fromkeys(each.fault.rule for each in shown))
    notifications: list[dict[str, Any]] = [
        {
            "level": level,
            "message": {"text": describe(each)},
            "locations": [_location(each.file, each.line)],
        }
        for level, problems in (
            ("error", report.problems),
            ("warning", [*report.unrendered, *report.skipped]),
        )
        for each in problems
    ]
    if covered := coverage_text(report):
        notifications.append({"level": "note", "message": {"text": covered}})
    invocation = {
        "executionSuccessful": not report.problems,
        "toolExecutionNotifications": notifications,
    }
    driver = {"name": "lameduck", "version": __version__, "rules": [_rule(rule) for rule in rules]}
    results = [
        _result(each, finding, rules.index(each.fault.rule))
        for each, finding in without_repeats(shown)
    ]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.cause},
        "help": {"text": rule.cure},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(diagnostic: Diagnostic, finding: Finding, rule_index: int) -> dict[str, Any]:
    text = " ".join((f"{diagnostic.fault.manifest}:", finding.message, *finding.evidence))
    # Code scanning tracks an alert by this text's hash, so a change to it reopens every alert.
    # A base has an alert for each overlay in which it differs, so the file is the kustomization.
    file = finding.file and template_of(diagnostic.fault.at.manifest.document)
    identity = repr((finding.rule, file, finding.object, finding.container))
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        # In SARIF, brackets begin a link.
        "message": {"text": f"{text}\n\n{finding.cure}".replace("[", r"\[").replace("]", r"\]")},
        "locations": [_location(diagnostic.excerpt.file, finding.line)],
        "partialFingerprints": {
            "lameduck/v1": hashlib.sha256(identity.encode(errors="replace")).hexdigest()
        },
    }


def _location(file: str, line: int | None) -> dict[str, Any]:
    uri = Path(file).as_uri() if Path(file).is_absolute() else quote(file, errors="surrogateescape")
    return {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}
    }
