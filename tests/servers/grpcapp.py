"""grpcapp.py PORT grace|nograce|farewell"""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

port, way = sys.argv[1:]
stopping = threading.Event()


def slow(request, _context):
    time.sleep(2)
    return request


def count(_request, _context):
    for _ in range(10):
        yield b""
        time.sleep(0.2)


def watch(_requests, context):
    while context.is_active() and not (way == "farewell" and stopping.is_set()):
        yield b""
        time.sleep(0.1)
    context.abort(grpc.StatusCode.UNAVAILABLE, "restarting")


methods = {
    "Slow": grpc.unary_unary_rpc_method_handler(slow),
    "Count": grpc.unary_stream_rpc_method_handler(count),
    "Watch": grpc.stream_stream_rpc_method_handler(watch),
}
server = grpc.server(ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler("toy", methods)])
server.add_insecure_port(f"127.0.0.1:{port}")
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
server.start()
# A signal that another thread takes does not wake this one, which alone runs Python's handlers.
# `stopping.wait` would at times hold the lock that the handler needs, and so deadlock.
while not stopping.is_set():
    time.sleep(0.02)
server.stop(None if way == "nograce" else 4).wait()
