// A graftbox worker on the stock Redis client. It follows docs/bus-protocol.md,
// version 1, and runs one job at a time.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { RESP_TYPES } from 'redis';

// Both scripts get the keys lane, stamp, reports, attempts and delayed.
const PRELUDE = `#!lua flags=allow-oom
local lane, stamp, reports, attempts, delayed = unpack(KEYS)
local me, time = ARGV[1], redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`;

// Takes an abandoned entry, else one that is due again, else a new one.
const TAKE = PRELUDE + `
if string.sub(redis.call('GET', stamp) or '', 1, 2) ~= '1 ' then return false end
local lost = redis.call('XPENDING', lane, 'workers', 'IDLE', ARGV[2], '-', '+', 1)[1]
local lsn = lost and string.match(lost[1], '^%d+')
if lsn then
  redis.call('HINCRBY', attempts, lsn, 1)
else
  lsn = redis.call('ZRANGE', delayed, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if lsn then redis.call('ZREM', delayed, lsn) end
end
local entry
if lsn then
  entry = redis.call('XCLAIM', lane, 'workers', me, 0, lsn, 'FORCE')[1]
else
  local read = redis.call('XREADGROUP', 'GROUP', 'workers', me, 'COUNT', 1, 'STREAMS', lane, '>')
  entry = read and read[1][2][1]
end
if not entry then return false end
lsn = string.match(entry[1], '^%d+')
return {lsn, redis.call('HGET', attempts, lsn) or '0', entry[2]}
`;

// Renews, reports or delays an entry, if this consumer still holds it.
const UPDATE = PRELUDE + `
local lsn, step = ARGV[2], ARGV[3]
if #redis.call('XPENDING', lane, 'workers', lsn, lsn, 1, me) == 0 then return 0 end
if step == 'renew' then return #redis.call('XCLAIM', lane, 'workers', me, 0, lsn, 'JUSTID') end
if step == 'report' then
  redis.call('RPUSH', reports, ARGV[4])
else
  redis.call('HSET', attempts, lsn, ARGV[4])
  redis.call('ZADD', delayed, now + ARGV[5], lsn)
end
return redis.call('XACK', lane, 'workers', lsn)
`;

// work calls handler for each job of the queue, until signal is aborted.
export async function work(client, queue, handler, options = {}) {
  const { signal, maxAttempts = 25, claimMs = 15_000, backoffMs = 500 } = options;
  const consumer = `node-${process.pid}-${randomUUID()}`;
  // Payloads are bytes, not text.
  const binary = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
  const script = (source, group, ...args) => binary.eval(source, {
    keys: ['lane', 'stamp', 'reports', 'attempts', 'delayed'].map((kind) => `gb:{${queue}}:${kind}:${group}`),
    arguments: [consumer, ...args].map(String),
  });

  async function run(job) {
    const update = (...args) => script(UPDATE, job.group, job.lsn, ...args);
    const dead = (attempts, reason) => ['report', `dead ${job.lsn} ${job.id} ${attempts} ${reason}`];
    if (job.attempt > maxAttempts) return update(...dead(job.attempt - 1, 'its last worker was lost'));

    const heartbeat = setInterval(() => update('renew').catch(() => {}), Math.min(claimMs / 4, 1000));
    let result = ['report', `done ${job.lsn} ${job.id}`];
    try {
      await handler(job);
    } catch (error) {
      const wait = Math.min(backoffMs * 2 ** (job.attempt - 1), 3_600_000) * (0.75 + Math.random() / 2);
      result = job.attempt >= maxAttempts ? dead(job.attempt, error) : ['delay', job.attempt, Math.round(wait)];
    } finally {
      clearInterval(heartbeat);
    }
    return update(...result);
  }

  // A lane or a server that fails now will be mended, so errors are only logged.
  const logged = (promise, otherwise) => promise.catch((error) => {
    console.error(`queue ${queue}: ${error.message}`);
    return otherwise;
  });

  while (!signal?.aborted) {
    let idle = true;
    for (const group of await logged(client.sMembers(`gb:{${queue}}:lanes`), [])) {
      const taken = await logged(script(TAKE, group, claimMs));
      if (taken) {
        idle = false;
        await logged(run(decode(group, taken)));
      }
    }
    if (idle) await sleep(100);
  }
}

function decode(group, [lsn, used, fields]) {
  const job = { group, lsn: String(lsn), attempt: Number(used) + 1, headers: Object.create(null) };
  for (let i = 0; i < fields.length; i += 2) {
    const [name, value] = [String(fields[i]), fields[i + 1]];
    if (name === 'job') job.id = String(value);
    else if (name === 'payload') job.payload = value;
    else if (['name', 'version', 'key'].includes(name)) job[name] = String(value);
    else if (name.startsWith('h:')) job.headers[name.slice(2)] = String(value);
  }
  return job;
}
