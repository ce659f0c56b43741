// Prints each job of a queue as a line of JSON, and fails those whose payload is "fail".
//
//   npm ci
//   node main.js redis://127.0.0.1:6379 email
import { parseArgs } from 'node:util';
import { createClient } from 'redis';
import { work } from './worker.js';

const { positionals: [url, queue], values } = parseArgs({
  allowPositionals: true,
  options: { attempts: { type: 'string', default: '25' }, 'claim-ms': { type: 'string', default: '15000' } },
});
if (!queue) {
  console.error('usage: node main.js URL QUEUE [--attempts N] [--claim-ms N]');
  process.exit(2);
}

const stop = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stop.abort());

const client = await createClient({ url }).on('error', (error) => console.error(error.message)).connect();
await work(client, queue, async (job) => {
  console.log(JSON.stringify({ ...job, payload: job.payload.toString('base64') }));
  if (job.payload.toString() === 'fail') throw new Error('asked to fail');
}, { signal: stop.signal, maxAttempts: Number(values.attempts), claimMs: Number(values['claim-ms']) });
await client.close();
