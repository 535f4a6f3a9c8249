-- A staged job: a record, and steps that are RQ jobs named JOB-begin, JOB-PLAN-SHARD and JOB-finish.
-- Beside the record lie `todo` (shards not yet queued), `waiting` (steps) and `running` (step -> progress).

local COUNTS = {'size', 'documents', 'tokens', 'rejected'}

local function record(job, part) return key('job', job) .. (part and ':' .. part or '') end
local function job_of(step) return string.match(step, '^[^-]*') end
local function is_active(model, job) return call('HEXISTS', key('active', model), job) == 1 end

local function add_step(model, job, step, at_front)
  withdraw(queue_of(model, 'steps'), step)
  call('DEL', RQ.job .. step, RQ.results .. step)
  call('HSET', RQ.job .. step, unpack(cjson.decode(call('HGET', record(job), 'fields'))))
  call('HSET', RQ.job .. step, 'description', step)
  call('SADD', record(job, 'waiting'), step)
  enqueue(model, 'steps', step, at_front)
end

local function drop_steps(model, job)
  for _, steps in ipairs({call('SMEMBERS', record(job, 'waiting')), call('HKEYS', record(job, 'running'))}) do
    for _, step in ipairs(steps) do
      withdraw(queue_of(model, 'steps'), step)
      call('DEL', RQ.job .. step)
    end
  end
  call('DEL', record(job, 'todo'), record(job, 'waiting'), record(job, 'running'))
end

local function begin(model, job)
  call('DEL', RQ.results .. job)
  call('ZREM', 'tokenmill:ended', job)
  call('PERSIST', record(job))
  call('HDEL', record(job), 'started_at', 'ended_at', 'exc_info', 'waiting')
  call('HSET', record(job), 'status', 'queued', 'stage', 'begin', 'revision', args.revision, 'handover', '{}')
  call('HSET', key('active', model), job, 1)
  add_step(model, job, job .. '-begin', false)
end

-- Only shards that wait count against the window, so it never limits how many workers a job can use.
local function advance(model, job)
  local stage, plan, rejected, max_rejects = unpack(
    call('HMGET', record(job), 'stage', 'plan', 'rejected', 'max_rejects'))
  if stage ~= 'shards' then return end
  if max_rejects and tonumber(rejected) > tonumber(max_rejects) then drop_steps(model, job) end

  for _ = call('SCARD', record(job, 'waiting')) + 1, WINDOW do
    local shard = call('LPOP', record(job, 'todo'))
    if not shard then break end
    add_step(model, job, job .. '-' .. plan .. '-' .. shard, false)
  end
  if call('EXISTS', record(job, 'waiting'), record(job, 'running')) > 0 then
    call('HSET', key('active', model), job, call('LLEN', record(job, 'todo')) + 1)
  else
    call('HSET', record(job), 'stage', 'finish')
    call('HSET', key('active', model), job, 0)
    add_step(model, job, job .. '-finish', true)
  end
end

local function accept_plan(job, plan)
  call('HSET', record(job), 'stage', 'shards', 'plan', plan.key, 'handover', plan.handover, 'revision', plan.revision,
    'shards_total', plan.shards, 'shards_done', plan.shards - #plan.todo, 'size_total', plan.size,
    'size_resumed', plan.totals.size)
  for _, name in ipairs(COUNTS) do call('HSET', record(job), name, plan.totals[name]) end
  push_all(record(job, 'todo'), plan.todo)
end

local function accept_shard(job, counts)
  call('HINCRBY', record(job), 'shards_done', 1)
  for _, name in ipairs(COUNTS) do call('HINCRBY', record(job), name, counts[name]) end
end

local function end_staged(model, job, outcome)
  drop_steps(model, job)
  call('HDEL', key('active', model), job)
  call('HDEL', record(job), 'waiting')
  call('HSET', record(job), 'status', outcome.status, 'ended_at', args.stamp)
  call('EXPIRE', record(job), KEEP)
  remember('tokenmill:ended', job)
  publish(record(job), job, outcome)
end

local function end_step(model, step, outcome)
  local job = job_of(step)
  local ours = call('HDEL', record(job, 'running'), step) == 1
  if outcome.counts then
    call('DEL', RQ.job .. step)  -- There may be millions of shards, so they leave nothing behind.
  else
    retire(queue_of(model, 'steps'), step, outcome)
  end
  if not ours then return end

  if outcome.plan then
    accept_plan(job, outcome.plan)
  elseif outcome.counts then
    accept_shard(job, outcome.counts)
  else
    return end_staged(model, job, outcome)
  end
  call('HDEL', record(job), 'waiting')
  advance(model, job)
end
