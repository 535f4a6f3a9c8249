-- One task's moves between RQ's queue and registries. Redis runs the files of this folder as one script, after a
-- header from records.py that defines RQ (its key prefixes) and the constants in capitals.

local call = redis.call
local args = cjson.decode(ARGV[1])
local operations = {}

-- Leases use Redis's clock, so the machines of a fleet need not agree on the time.
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local LANES = {'small', 'steps'}
local MAX_BACKLOG = 1000000
local MAX_RINGS = 1000

local function key(kind, name) return 'tokenmill:' .. kind .. ':' .. name end
local function queue_of(model, lane) return 'tokenmill.' .. model .. '.' .. lane end
local function is_id(text) return string.match(text, '^[%w_-]+$') end
local function task_of(lease) return string.match(lease, '^[^:]+') end

local function push_all(list, values)
  for first = 1, #values, 1000 do  -- unpack is limited by Lua's stack
    call('RPUSH', list, unpack(values, first, math.min(first + 999, #values)))
  end
end

local function backlog_of(model)
  local total = 0
  for _, lane in ipairs(LANES) do
    local queue = queue_of(model, lane)
    total = total + call('LLEN', RQ.queue .. queue) + call('ZCARD', RQ.started .. queue)
      + call('ZCARD', RQ.scheduled .. queue)
  end
  for _, unqueued in ipairs(call('HVALS', key('active', model))) do total = total + unqueued end
  return total
end

-- KEDA can only take the length of a key. It is recounted after every change, so it cannot drift.
local function count_backlog(model)
  local backlog, total = key('backlog', model), backlog_of(model)
  local missing = math.min(total, MAX_BACKLOG) - call('LLEN', backlog)
  if total == 0 then
    call('DEL', backlog, key('bell', model), key('bytes', model))
  elseif missing < 0 then
    call('LTRIM', backlog, -missing, -1)
  else
    local marks = {}
    for index = 1, missing do marks[index] = '0' end
    push_all(backlog, marks)
  end
end

-- A script cannot block, so idle workers block on the bell, and each ring wakes one of them.
local function enqueue(model, lane, id, at_front)
  call('HSET', RQ.job .. id, 'status', 'queued', 'enqueued_at', args.stamp)
  call(at_front and 'LPUSH' or 'RPUSH', RQ.queue .. queue_of(model, lane), id)
  if call('RPUSH', key('bell', model), '0') > MAX_RINGS then call('LPOP', key('bell', model)) end
end

-- The started registry's entry never expires: if it did, `rq info` would fail the task and run its callbacks.
local function start(queue, id)
  local lease = id .. ':' .. args.execution
  call('ZADD', key('leases', queue), now + args.lease, lease)
  call('ZADD', RQ.started .. queue, '+inf', lease)
  call('HSET', RQ.job .. id, 'status', 'started', 'started_at', args.stamp, 'worker_name', args.worker, 'lease', lease)
  return lease
end

-- False if the lease was taken away, in which case its holder has no more say over the task.
local function end_lease(queue, lease)
  call('ZREM', RQ.started .. queue, lease)
  return call('ZREM', key('leases', queue), lease) == 1
end

local function withdraw(queue, id)
  local status, lease = unpack(call('HMGET', RQ.job .. id, 'status', 'lease'))
  if status == 'queued' then
    call('LREM', RQ.queue .. queue, 1, id)
  elseif status == 'started' then
    end_lease(queue, lease or id)
  elseif status and RQ[status] then
    call('ZREM', RQ[status] .. queue, id)
  end
end

local function remember(index, id)
  call('ZADD', index, math.floor(now) + KEEP, id)
  call('EXPIRE', index, KEEP)
end

local function retire(queue, id, outcome)
  call('HSET', RQ.job .. id, 'status', outcome.status, 'ended_at', args.stamp)
  if outcome.message then call('HSET', RQ.job .. id, 'exc_info', outcome.message) end
  call('EXPIRE', RQ.job .. id, KEEP)
  remember(RQ[outcome.status] .. queue, id)
end

-- The stream wakes waiting clients, as in RQ. The bytes go in the job's hash, since the stream would hold base64.
local function publish(hash, id, outcome)
  call('HSET', hash, 'bytes', outcome.blob and ARGV[outcome.blob] or '', 'error', outcome.error or '',
    'exc_info', outcome.message or '')
  call('XADD', RQ.results .. id, 'MAXLEN', 1, '*', unpack(outcome.entry))
  call('EXPIRE', RQ.results .. id, KEEP)
end

local function count_bytes(command, model, id)
  call(command, key('bytes', model), call('HSTRLEN', RQ.job .. id, 'data'))
end

local function end_small(model, id, outcome)
  count_bytes('DECRBY', model, id)
  retire(queue_of(model, 'small'), id, outcome)
  publish(RQ.job .. id, id, outcome)
  -- Only a retry would read the documents again.
  if outcome.status == 'finished' then call('HSET', RQ.job .. id, 'data', EMPTY_CALL) end
end
