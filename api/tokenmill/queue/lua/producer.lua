-- What clients ask for. Each operation may be repeated after a lost reply.

-- A client that was served under a name restores it if Redis lost it, but not if it was removed on purpose.
local function refuse_unknown(model)
  if model == NO_MODEL or call('SISMEMBER', 'tokenmill:models', model) == 1 then return false end
  local lost = args.accepted_before and call('SISMEMBER', RQ.queues, RQ.queue .. queue_of(model, 'small')) == 0
  if lost then call('SADD', 'tokenmill:models', model) end
  return not lost
end

-- A Redis that is out of memory refuses even an SADD that adds nothing.
local function include(set, member)
  if call('SISMEMBER', set, member) == 0 then call('SADD', set, member) end
end

local function register_queues(model)
  for _, lane in ipairs(LANES) do include(RQ.queues, RQ.queue .. queue_of(model, lane)) end
end

-- A job's model, lane and hash, or nothing if Redis does not know it.
local function locate(id)
  if not is_id(id) then return nil end
  local model = call('HGET', record(id), 'model')
  if model then return model, 'steps', record(id) end
  model = string.match(call('HGET', RQ.job .. id, 'origin') or '', '^tokenmill%.(.+)%.small$')
  if model then return model, 'small', RQ.job .. id end
end

local function is_pending(hash)
  local status = call('HGET', hash, 'status')
  return status == 'queued' or status == 'started' or status == 'scheduled'
end

function operations.declare()
  for _, model in ipairs(args.models) do
    if model ~= NO_MODEL then include('tokenmill:models', model) end
    register_queues(model)
  end
end

function operations.submit_small()
  local model = args.model
  if refuse_unknown(model) then return 'unknown' end
  local bytes = tonumber(call('GET', key('bytes', model)) or 0)
  for index = 2, #ARGV do bytes = bytes + #ARGV[index] end
  if call('LLEN', RQ.queue .. queue_of(model, 'small')) + #args.ids > args.max_jobs or bytes > args.max_bytes then
    return 'full'
  end
  register_queues(model)
  for index, id in ipairs(args.ids) do
    if call('EXISTS', RQ.job .. id) == 0 then
      call('HSET', RQ.job .. id, 'data', ARGV[index + 1], 'kind', args.kind, unpack(args.fields))
      count_bytes('INCRBY', model, id)
      enqueue(model, 'small', id, false)
    end
  end
  count_backlog(model)
end

function operations.submit_staged()
  local model, job = args.model, args.id
  if refuse_unknown(model) then return 'unknown' end
  if is_active(model, job) or call('HGET', record(job), 'submission') == args.revision then return end
  if call('HLEN', key('active', model)) >= args.max_jobs then return 'full' end
  register_queues(model)
  call('DEL', record(job))
  call('HSET', record(job), 'kind', args.kind, 'model', model, 'spec', ARGV[2], 'fields', args.fields,
    'submission', args.revision)
  for _, name in ipairs({'max_rejects', 'out'}) do
    if args[name] then call('HSET', record(job), name, args[name]) end
  end
  begin(model, job)
  count_backlog(model)
end

local function describe(id)
  local model, _, hash = locate(id)
  if not model then return nil end
  local names = {'kind', 'status', 'started_at', 'ended_at', 'exc_info', 'waiting', 'shards_done', 'shards_total',
    'size_total', 'size_resumed', 'out', unpack(COUNTS)}
  local values = call('HMGET', hash, unpack(names))
  local job = {id = id, model = model, workers = call('ZCOUNT', key('workers', model), now, '+inf')}
  for index, name in ipairs(names) do job[name] = values[index] or nil end
  for _, progress in ipairs(call('HVALS', record(id, 'running'))) do
    for name, count in pairs(cjson.decode(progress)) do job[name] = (job[name] or 0) + count end
  end
  return cjson.encode(job)
end

function operations.status() return describe(args.id) end

function operations.staged_jobs()
  local jobs = {}
  local function add(ids)
    for _, id in ipairs(ids) do jobs[#jobs + 1] = describe(id) end
  end
  for _, model in ipairs(args.models) do add(call('HKEYS', key('active', model))) end
  add(call('ZREVRANGE', 'tokenmill:ended', 0, args.ended - 1))
  return jobs
end

-- Returns {small jobs that wait, other unfinished tasks, the backlog} for each model.
function operations.queues()
  local queues = {}
  for index, model in ipairs(args.models) do
    local small = queue_of(model, 'small')
    local waiting = call('LLEN', RQ.queue .. small) + call('ZCARD', RQ.scheduled .. small)
    local backlog = backlog_of(model)
    queues[index] = {waiting, backlog - waiting - call('ZCARD', RQ.started .. small), backlog}
  end
  return queues
end

-- Returns the jobs that have ended, and those that Redis does not know.
function operations.ended()
  local ended, unknown = {}, {}
  for _, id in ipairs(args.ids) do
    local model, _, hash = locate(id)
    if not model then
      table.insert(unknown, id)
    elseif not is_pending(hash) then
      table.insert(ended, id)
    else
      call('DEL', RQ.results .. id)  -- `rq requeue` leaves the old result, which would wake the client at once
    end
  end
  return {ended, unknown}
end

-- Returns {status, bytes, error, message} of a job that has ended. A small job's result then has little time left.
function operations.collect()
  local id = args.id
  local model, lane, hash = locate(id)
  if not model or is_pending(hash) then return nil end
  local outcome = call('HMGET', hash, 'status', 'bytes', 'error', 'exc_info')
  if lane == 'small' and outcome[1] == 'finished' and call('TTL', hash) > KEEP_READ then
    call('EXPIRE', hash, KEEP_READ)
    call('EXPIRE', RQ.results .. id, KEEP_READ)
    call('ZADD', RQ.finished .. queue_of(model, lane), 'XX', math.floor(now) + KEEP_READ, id)
  end
  return outcome
end

function operations.cancel()
  local id = args.id
  local model, lane, hash = locate(id)
  if not model then return 'unknown' end
  if not is_pending(hash) then return end
  if lane == 'steps' then
    end_staged(model, id, args.outcome)
  else
    withdraw(queue_of(model, lane), id)
    end_small(model, id, args.outcome)
  end
  count_backlog(model)
end

function operations.retry()
  local id = args.id
  local model, lane, hash = locate(id)
  if not model then return 'unknown' end
  if call('HGET', hash, 'status') == 'finished' then return 'finished' end
  if is_pending(hash) then return end
  if lane == 'steps' then
    begin(model, id)
  else
    withdraw(queue_of(model, lane), id)
    call('DEL', RQ.results .. id)
    call('HDEL', hash, 'attempts', 'waiting', 'exc_info', 'started_at', 'ended_at')
    call('PERSIST', hash)
    count_bytes('INCRBY', model, id)
    enqueue(model, lane, id, false)
  end
  count_backlog(model)
end

-- A staged job is shared by all who ran the same command, so it stays.
function operations.forget()
  local id = args.id
  local model, lane, hash = locate(id)
  if lane ~= 'small' then return end
  if is_pending(hash) then count_bytes('DECRBY', model, id) end
  withdraw(queue_of(model, lane), id)
  call('DEL', hash, RQ.results .. id)
  count_backlog(model)
end
