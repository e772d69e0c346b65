"""Identify the server or framework in a process whose name, such as `java`, does not reveal it."""

from lameduck.engines.container import Isolation, Process
from lameduck.model import knowledge
from lameduck.model.knowledge.schema import Server
from lameduck.rehearse.diagnosis.facts import StopFacts
from lameduck.rehearse.diagnosis.project import npm_dependencies


def known_server(facts: StopFacts, process: Process | None = None) -> Server | None:
    """Return lameduck's built-in description of the server that a process runs, or None if unknown.

    `process` defaults to the container's application. The most specific match wins, such as Tomcat
    rather than the JVM. In a cluster the result is always None, since processes cannot be seen
    there.
    """
    isolation = facts.observation.isolation
    if isolation is Isolation.CLUSTER:
        return facts.server
    process = process or facts.app
    named = knowledge.server_named(process.name)
    if (running := knowledge.server_running(process.name, process.argv)) is not named:
        return running
    shares_our_files = isolation is not Isolation.CONTAINER
    for server in knowledge.current().servers:
        if named and server.runs_on != named.name:
            continue
        if server.always_catches and (process.catches or set()) >= set(server.always_catches):
            return server
        may_depend_on_it = named and server.npm_package and shares_our_files
        if may_depend_on_it and server.npm_package in npm_dependencies(process.argv):
            return server
    return named
