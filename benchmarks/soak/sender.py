"""sender.py ADDRESS SECONDS: send 50 requests a second, until stdin closes or that time is up.

Each has a new connection, waits for no other, and is printed as one line of JSON when it ends.
"""

import asyncio
import errno
import json
import select
import socket
import struct
import sys
import time

EVERY, TIMEOUT = 0.02, 10
_TOTAL_RETRANS = struct.Struct("100xI")  # Its place in Linux's struct tcp_info.


async def request(address: str) -> None:
    loop, at, error = asyncio.get_running_loop(), time.time(), None
    with socket.socket() as connection:
        connection.setblocking(False)
        step = "connecting"
        try:
            async with asyncio.timeout(TIMEOUT):
                await loop.sock_connect(connection, (address, 80))
                step = "awaiting the answer"
                await loop.sock_sendall(connection, b"GET / HTTP/1.0\r\n\r\n")
                if b" 200 " not in await loop.sock_recv(connection, 99):
                    error = "closed with no answer"
        except OSError as failure:
            error = f"{errno.errorcode.get(failure.errno, 'timed out')} while {step}"
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TOTAL_RETRANS.size)
        port, (resent,) = connection.getsockname()[1], _TOTAL_RETRANS.unpack(info)
    print(json.dumps([at, port, time.time() - at, error, resent]))


async def main(address: str, seconds: float) -> None:
    ends_at = time.monotonic() + seconds
    async with asyncio.TaskGroup() as requests:
        while time.monotonic() < ends_at and not select.select([sys.stdin], [], [], 0)[0]:
            requests.create_task(request(address))
            await asyncio.sleep(EVERY)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2])))
