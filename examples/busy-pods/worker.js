// The same worker in Node, with the protocol written out.
const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");

let busy = false, looking = false, stopping = false, pausedUntil = 0;

const server = http.createServer((request, response) => {
  const pause = new URL(request.url, "http://pod").searchParams.get("pause");
  const pauses = request.method === "POST" && pause !== null;
  // The controller sends the pod's UID. A caller that does not know it cannot pause the worker.
  const uid = process.env.LAMEDUCK_POD_UID;
  if (pauses && !(uid && request.headers["lameduck-pod-uid"] === uid)) {
    return response.writeHead(403).end();
  }
  // A pause is never shortened, since the controller may be about to remove the pod.
  const until = performance.now() + 1000 * Math.min(Number(pause) || 0, 60);
  // One handler runs at a time, so no job can begin between these two lines.
  if (pauses) pausedUntil = Math.max(pausedUntil, until);
  response.end(JSON.stringify({ busy: busy || (pauses && looking) }));
}).listen(process.env.PORT ?? 9412);

const call = async (path) => (await fetch(process.env.QUEUE_URL + path, { method: "POST" })).json();

async function work() {
  while (!stopping) {
    looking = performance.now() >= pausedUntil;
    const task = looking && await call("/take");
    [looking, busy] = [false, Boolean(task)];
    await sleep(task ? 1000 * task.seconds : 500);
    if (task) await call(`/done/${task.id}`);
    busy = false;
  }
  server.close();
}

process.on("SIGTERM", () => { stopping = true; });
work();
