// Graphile Worker, from its npm package: node graphile.mjs drain|wait URL JOBS

import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(new URL("../.venv/", import.meta.url));
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const [measure, connectionString, count] = process.argv.slice(2);
const jobs = Number(count);
const logger = new Logger(() => () => {});
const utils = await makeWorkerUtils({ connectionString, logger });
await utils.migrate();

function startWorker(job, options) {
  const worker = { connectionString, concurrentJobs: 24, maxPoolSize: 25, ...options };
  return run({ logger, noHandleSignals: true, taskList: { job }, preset: { worker } });
}

// With the batching that its manual recommends for speed.
async function drain() {
  await utils.addJobs(Array.from({ length: jobs }, (_, number) => ({ identifier: "job", payload: { number } })));
  await utils.withPgClient((client) => client.query("ANALYZE"));
  let done = 0;
  let first;
  const seconds = await new Promise((finish) => {
    const job = () => {
      first ??= performance.now();
      if (++done === jobs) finish((performance.now() - first) / 1000);
    };
    startWorker(job, { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 });
  });
  return { jobs: (jobs - 1) / seconds };
}

async function wait() {
  const waits = [];
  await startWorker(({ sentAt }) => void waits.push(performance.now() - sentAt));
  await sleep(1000);
  for (let sent = 0; sent < jobs; sent++) {
    await utils.addJob("job", { sentAt: performance.now() });
    await sleep(20 + 100 * Math.random());
  }
  while (waits.length < jobs) await sleep(10);
  return { waits };
}

console.log(JSON.stringify(await { drain, wait }[measure]()));
process.exit();
