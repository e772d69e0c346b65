"""Services and Ingresses, for tests of where a URL leads."""

from tests.support.pods import named


def service(name, **spec):
    """Return a Service that sends its port 80 to port 8080 of the pods of the app `name`."""
    ports = [{"port": 80, "targetPort": 8080}]
    return named("Service", name, spec={"selector": {"app": name}, "ports": ports, **spec})


def publish_on_loopback(cluster, name):
    """Give an Ingress the address that its controller would, if that listened on loopback."""
    cluster.patch_status(f"ingress/{name}", loadBalancer={"ingress": [{"ip": "127.0.0.1"}]})


def ingress(name, host, paths, path_type="Prefix"):
    """Return an Ingress for the host. `paths` maps each path to the name of a Service."""
    entries = [
        {
            "path": path,
            "pathType": path_type,
            "backend": {"service": {"name": backend, "port": {"number": 80}}},
        }
        for path, backend in paths.items()
    ]
    spec = {"rules": [{"host": host, "http": {"paths": entries}}]}
    return named("Ingress", name, spec=spec) | {"apiVersion": "networking.k8s.io/v1"}
