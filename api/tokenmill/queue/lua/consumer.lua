-- What workers and daemons ask for. Taking a task and leasing it are one step.

local function exists(id) return is_id(id) and call('EXISTS', RQ.job .. id) == 1 end

local function hush(model)
  if call('EXISTS', RQ.queue .. queue_of(model, 'small'), RQ.queue .. queue_of(model, 'steps')) == 0 then
    call('DEL', key('bell', model))
  end
end

-- A job that has been tried before goes alone, so that one which kills workers does not fail its neighbours.
function operations.take_small()
  local queue = queue_of(args.model, 'small')
  local taken, bytes = {}, 0
  while #taken < args.max_jobs and bytes < args.max_bytes do
    local id = call('LPOP', RQ.queue .. queue)
    if not id then break end
    if exists(id) then
      local data, tried = unpack(call('HMGET', RQ.job .. id, 'data', 'attempts'))
      if tried and #taken > 0 then
        call('LPUSH', RQ.queue .. queue, id)
        break
      end
      table.insert(taken, {start(queue, id), data or ''})
      bytes = bytes + #(data or '')
      if tried then break end
    end
  end
  hush(args.model)
  return taken
end

local function first_step(list)
  if not next(args.avoid) then return call('LPOP', list) end
  for _, step in ipairs(call('LRANGE', list, 0, -1)) do
    if not args.avoid[job_of(step)] then
      call('LREM', list, 1, step)
      return step
    end
  end
end

-- Returns the lease and, unless the step was put there by hand, the revision of its job's record.
function operations.take_step()
  local model = args.model
  local queue = queue_of(model, 'steps')
  local step
  repeat
    step = first_step(RQ.queue .. queue)
    if not step then return hush(model) end
  until exists(step)

  local job, lease = job_of(step), start(queue, step)
  if call('SREM', record(job, 'waiting'), step) == 0 then return {lease} end
  call('HSET', record(job, 'running'), step, '{}')
  call('HSET', record(job), 'status', 'started')
  call('HSETNX', record(job), 'started_at', args.stamp)
  advance(model, job)
  hush(model)
  return {lease, call('HGET', record(job), 'revision')}
end

local function end_task(model, lane, id, outcome)
  if lane == 'small' then end_small(model, id, outcome) else end_step(model, id, outcome) end
end

function operations.complete()
  local queue = queue_of(args.model, args.lane)
  for _, outcome in ipairs(args.outcomes) do
    if end_lease(queue, outcome.lease) then end_task(args.model, args.lane, task_of(outcome.lease), outcome) end
  end
  count_backlog(args.model)
end

local function give_back(model, lane, id)
  local job = job_of(id)
  if args.give_up then
    local attempts = call('HINCRBY', RQ.job .. id, 'attempts', 1)
    if attempts >= args.attempts then return end_task(model, lane, id, args.give_up) end
    args.delay = args.backoff and math.min(args.backoff * 2 ^ (attempts - 1), args.max_backoff)
  end
  if lane == 'steps' and call('HDEL', record(job, 'running'), id) == 1 then
    call('SADD', record(job, 'waiting'), id)
    if args.waiting then call('HSET', record(job), 'waiting', args.waiting) end
  end
  if args.delay then
    call('HSET', RQ.job .. id, 'status', 'scheduled', 'waiting', args.waiting)
    call('ZADD', RQ.scheduled .. queue_of(model, lane), now + args.delay, id)
  else
    enqueue(model, lane, id, true)
  end
end

function operations.give_back()
  local queue = queue_of(args.model, args.lane)
  for index = #args.leases, 1, -1 do  -- backwards, so that the queue's front keeps their order
    local lease = args.leases[index]
    if end_lease(queue, lease) then give_back(args.model, args.lane, task_of(lease)) end
  end
  count_backlog(args.model)
end

local function enrol(command, model, worker)
  call(command, RQ.workers, RQ.worker .. worker)
  for _, lane in ipairs(LANES) do call(command, RQ.workers_of .. queue_of(model, lane), RQ.worker .. worker) end
end

local function dismiss(model, worker)
  enrol('SREM', model, worker)
  call('ZREM', key('workers', model), worker)
  call('DEL', RQ.worker .. worker)
end

function operations.dismiss() dismiss(args.model, args.worker) end

-- Returns the leases that the worker no longer holds.
function operations.heartbeat()
  local model, lost = args.model, {}
  call('DEL', RQ.worker .. args.worker)  -- A Redis that is out of memory lets a script write if it deletes first.
  for _, held in ipairs(args.held) do
    local leases = key('leases', queue_of(model, held.lane))
    if call('ZSCORE', leases, held.lease) then
      call('ZADD', leases, now + args.lease, held.lease)
      local step = task_of(held.lease)
      if held.progress then call('HSET', record(job_of(step), 'running'), step, cjson.encode(held.progress)) end
    else
      table.insert(lost, held.lease)
    end
  end
  call('HSET', RQ.worker .. args.worker, unpack(args.fields))
  call('EXPIRE', RQ.worker .. args.worker, math.ceil(args.lease))
  call('ZADD', key('workers', model), now + args.lease, args.worker)
  enrol('SADD', model, args.worker)
  return lost
end

-- Returns {lane, lease, lapsed} for each lease on the model's tasks.
function operations.leases()
  local leases = {}
  for _, lane in ipairs(LANES) do
    local found = call('ZRANGE', key('leases', queue_of(args.model, lane)), 0, -1, 'WITHSCORES')
    for index = 1, #found, 2 do
      table.insert(leases, {lane, found[index], tonumber(found[index + 1]) <= now and 1 or 0})
    end
  end
  return leases
end

-- Returns how many leases have lapsed.
function operations.reconcile()
  local model, lapsed = args.model, 0
  for _, lane in ipairs(LANES) do
    local queue = queue_of(model, lane)
    for _, id in ipairs(call('ZRANGEBYSCORE', RQ.scheduled .. queue, 0, now)) do
      call('ZREM', RQ.scheduled .. queue, id)
      enqueue(model, lane, id, true)
    end
    for _, status in ipairs({'finished', 'failed', 'canceled'}) do
      call('ZREMRANGEBYSCORE', RQ[status] .. queue, 0, now)
    end
    lapsed = lapsed + call('ZCOUNT', key('leases', queue), 0, now)
  end
  for _, job in ipairs(call('HKEYS', key('active', model))) do
    for _, step in ipairs(call('SMEMBERS', record(job, 'waiting'))) do
      if not is_pending(RQ.job .. step) then add_step(model, job, step, false) end  -- removed by hand, as by `rq empty`
    end
    advance(model, job)
  end
  for _, worker in ipairs(call('ZRANGEBYSCORE', key('workers', model), 0, now)) do dismiss(model, worker) end
  call('ZREMRANGEBYSCORE', 'tokenmill:ended', 0, now)
  count_backlog(model)
  return lapsed
end

return operations[args.operation]()
