-- What RQ has no call for. A header from records.py defines RQ (its key prefixes) and the constants in capitals.
-- Each operation may be repeated after a lost reply.

local call = redis.call
local args = cjson.decode(ARGV[1])
-- `added` is what this call changes in the bytes that a model's small jobs hold.
local operations, model, added = {}, args.model or NO_MODEL, 0
local queue = 'tokenmill.' .. model .. '.small'

-- Leases use Redis's clock, so the machines of a fleet need not agree on the time.
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6
local now_text = string.format('%.6f', now)

local function key(kind, name) return 'tokenmill:' .. kind .. ':' .. (name or model) end

-- KEDA can only take the length of a key. It is recounted after every change, so it cannot drift.
local function count_backlog(name)
  local small, backlog = 'tokenmill.' .. name .. '.small', key('backlog', name)
  local total = call('LLEN', RQ.queue .. small) + call('ZCARD', RQ.started .. small)
    + call('ZCARD', RQ.scheduled .. small)
  for _, tasks in ipairs(call('HVALS', key('active', name))) do total = total + tasks end
  if total == 0 then return call('DEL', backlog, key('wakeup', name), key('bytes', name)) end
  local missing = math.min(total, 1000000) - call('LLEN', backlog)
  if missing < 0 then call('LTRIM', backlog, -missing, -1) end
  for _ = 1, missing do call('RPUSH', backlog, '0') end
end

-- A pipeline. With `only_if` it runs only while a field of a hash has the given value.
function operations.pipeline()
  local guard, replies, first = args.only_if, {}, 2
  if guard and (call('HGET', guard[1], guard[2]) or '') ~= guard[3] then return nil end
  for index, size in ipairs(args.sizes) do
    replies[index] = call(unpack(ARGV, first, first + size - 1))
    first = first + size
  end
  return replies
end

-- Gives a long job's task to a worker, and opens as many more as keep the job's window of waiting tasks full.
function operations.start()
  local job, opened = key('job', args.job), {}
  local holder = call('HGET', job .. ':open', args.task)
  if holder ~= NOBODY and holder ~= args.worker then return nil end
  call('HSET', job .. ':open', args.task, args.worker)
  call('HSET', job .. ':progress', args.task, '{}')
  if call('HSETNX', job, 'started_at', args.stamp) == 1 then call('HSET', job, 'status', 'started') end
  local running = call('HLEN', job .. ':progress')
  for _ = call('HLEN', job .. ':open') - running + 1, WINDOW + running / 8 do
    local index = call('LPOP', job .. ':todo')
    if not index then break end
    table.insert(opened, args.prefix .. index)
    call('HSET', job .. ':open', args.prefix .. index, NOBODY)
  end
  return opened
end

-- A script cannot block, so workers block on a list. An item in it wakes one of them.
function operations.wake()
  call('DEL', key('wakeup'))
  if call('EXISTS', RQ.queue .. queue) == 1 then call('RPUSH', key('wakeup'), 0) end
end

-- Renews a lease, unless live workers hold another tokenizer, or other weights, under the name. Returns theirs.
function operations.heartbeat()
  local serving = call('HGET', key('serving'), 'fingerprint')
  if serving and serving ~= args.fingerprint then return serving end
  call('HSET', key('serving'), 'fingerprint', args.fingerprint)
  call('PEXPIRE', key('serving'), math.ceil(args.lease * 1000))
  for _, name in ipairs(args.takes) do call('ZADD', key('workers', name), now + args.lease, args.worker) end
  operations.wake()  -- for jobs that a plain RQ producer added, and for a wake-up that a frozen worker took
end

-- A client that was served under a name restores it if Redis lost it, but not if it was removed on purpose.
function operations.admit()
  local name = string.match(model, '^[^+]*')
  if model == NO_MODEL or call('SISMEMBER', 'tokenmill:models', name) == 1 then return end
  if not args.accepted_before or call('SISMEMBER', RQ.queues, RQ.queue .. queue) == 1 then return 'unknown' end
  call('SADD', 'tokenmill:models', name)
end

local function is_pending(status) return status == 'queued' or status == 'started' or status == 'scheduled' end

function operations.submit()
  if operations.admit() then return 'unknown' end
  local bytes = tonumber(call('GET', key('bytes')) or 0)
  for index = 2, #ARGV do bytes = bytes + #ARGV[index] end
  if call('LLEN', RQ.queue .. queue) + #args.ids > args.max_jobs or bytes > args.max_bytes then return 'full' end
  call('SADD', RQ.queues, RQ.queue .. queue)
  for index, id in ipairs(args.ids) do
    if call('HSETNX', RQ.job .. id, 'data', ARGV[index + 1]) == 1 then
      call('HSET', RQ.job .. id, 'status', 'queued', 'enqueued_at', args.stamp, 'since', now_text, unpack(args.fields))
      call('RPUSH', RQ.queue .. queue, id)
      added = added + #ARGV[index + 1]
    end
  end
  operations.wake()
end

local function may_take()
  return tonumber(call('ZSCORE', key('workers'), args.worker) or 0) >= now and call('EXISTS', RQ.suspended) == 0
end

-- The started registry's entries never expire: if they did, `rq info` would fail the jobs and run their callbacks.
local function hold(id)
  call('RPUSH', key('taken') .. ':' .. args.worker, id)
  call('ZADD', RQ.started .. queue, '+inf', id .. ':' .. args.worker)
  call('HSET', RQ.job .. id, 'status', 'started', 'started_at', args.stamp, 'worker_name', args.worker)
end

-- Returns a job as a worker gets it, {id, data, microseconds since it was queued}, and its failed attempts.
local function read_job(id)
  local data, since, attempts = unpack(call('HMGET', RQ.job .. id, 'data', 'since', 'attempts'))
  return {id, data, math.max(now - (since or now), 0) * 1e6}, attempts
end

-- Takes a batch of small jobs. One that was tried before goes alone, so that it cannot fail its neighbours.
function operations.take()
  local batch, bytes = {}, 0
  for index, id in ipairs(call('LRANGE', key('taken') .. ':' .. args.worker, 0, -1)) do batch[index] = read_job(id) end
  if #batch > 0 or not may_take() then return batch end
  while #batch < args.max_jobs and bytes < args.max_bytes do
    local id = call('LPOP', RQ.queue .. queue)
    if not id then break end
    local job, tried
    if string.match(id, '^[%w_-]+$') then job, tried = read_job(id) end
    if job and job[2] then
      local alone = tried or #job[2] > args.max_shared
      if alone and #batch > 0 then call('LPUSH', RQ.queue .. queue, id); break end
      hold(id)
      table.insert(batch, job)
      bytes = alone and args.max_bytes or bytes + #job[2]
    end
  end
  operations.wake()
  return batch
end

-- Takes those of the given small jobs that still wait, ahead of their turn.
function operations.take_these()
  local batch, allowed = {}, may_take()
  for _, id in ipairs(args.ids) do
    if allowed and call('LREM', RQ.queue .. queue, 1, id) == 1 then hold(id) end
    if call('ZSCORE', RQ.started .. queue, id .. ':' .. args.worker) then batch[#batch + 1] = read_job(id) end
  end
  return batch
end

-- Takes a small job from where it lies, if its status is one in `from` and `worker`, where given, still holds it.
local function withdraw(id)
  if args.worker then
    call('LREM', key('taken') .. ':' .. args.worker, '1', id)
    if call('ZREM', RQ.started .. queue, id .. ':' .. args.worker) == 0 then return false end
  end
  local status, worker = unpack(call('HMGET', RQ.job .. id, 'status', 'worker_name'))
  if not (status and string.find(args.from, status, 1, true)) then return false end
  if status == 'queued' then
    call('LREM', RQ.queue .. queue, 1, id)
  elseif not args.worker then
    call('ZREM', RQ[status] .. queue, status == 'started' and id .. ':' .. worker or id)
  end
  if is_pending(status) then added = added - call('HSTRLEN', RQ.job .. id, 'data') end
  return true
end

-- The stream wakes waiting clients, as in RQ. The bytes go in the job's hash, since the stream would hold base64.
function operations.finish()
  local keep, expiry, registries = tostring(KEEP), tostring(math.floor(now) + KEEP), {}
  for index, id in ipairs(args.ids) do
    local outcome, job, results = args.errors[id] or args.success, RQ.job .. id, RQ.results .. id
    if withdraw(id) then
      call('HSET', job, 'bytes', ARGV[index + 1], 'ended_at', args.stamp, unpack(outcome.fields))
      call('XADD', results, 'MAXLEN', '1', '*', unpack(outcome.entry))
      registries[RQ[outcome.status] .. queue] = call('ZADD', RQ[outcome.status] .. queue, expiry, id)
      for _, name in ipairs({job, results}) do call('EXPIRE', name, keep) end
    end
  end
  for registry in pairs(registries) do call('EXPIRE', registry, keep) end
end

function operations.requeue()
  local id, job = args.id, RQ.job .. args.id
  if not withdraw(id) then return end
  call('DEL', RQ.results .. id)
  call('HDEL', job, unpack(args.clear))
  call('HSET', job, 'status', args.due and 'scheduled' or 'queued', 'enqueued_at', args.stamp, unpack(args.fields))
  call('HSET', job, 'since', now_text)
  call('PERSIST', job)
  added = added + call('HSTRLEN', job, 'data')
  if args.due then call('ZADD', RQ.scheduled .. queue, args.due, id) else call('LPUSH', RQ.queue .. queue, id) end
  operations.wake()
end

function operations.forget()
  if withdraw(args.id) then call('DEL', RQ.job .. args.id, RQ.results .. args.id) end
end

-- Returns each job's status, or false. `rq requeue` leaves the old result, which would wake a waiting client at once.
function operations.states()
  local states = {}
  for index, id in ipairs(args.ids) do
    states[index] = call('HGET', RQ.job .. id, 'status') or call('HGET', key('job', id), 'status')
    if is_pending(states[index]) then call('DEL', RQ.results .. id) end
  end
  return states
end

-- Returns {status, bytes, error, message} of a job. A small job's result then has little time left.
function operations.collect()
  local is_small = call('EXISTS', RQ.job .. args.id) == 1
  local hash = is_small and RQ.job .. args.id or key('job', args.id)
  local outcome = call('HMGET', hash, 'status', 'bytes', 'error', 'exc_info', 'origin')
  if is_small and outcome[1] == 'finished' and call('TTL', hash) > KEEP_READ then
    for _, name in ipairs({hash, RQ.results .. args.id}) do call('EXPIRE', name, KEEP_READ) end
    call('ZADD', RQ.finished .. outcome[5], 'XX', math.floor(now) + KEEP_READ, args.id)
  end
  return outcome
end

-- A Redis that is out of memory lets a script write if it deletes first. Old work may do that, and new jobs may not.
if args.drains then call('DEL', 'tokenmill:nothing') end
local reply = operations[args.operation]()
if added ~= 0 then call('INCRBY', key('bytes'), added) end
for _, name in ipairs(args.recount or {}) do count_backlog(name) end
return reply
