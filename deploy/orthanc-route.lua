-- Routes eye images from Orthanc to amdnode, and tries again until amdnode has taken each one.
-- In Orthanc's configuration:
--   "DicomModalities": { "amdnode": ["AMDNODE", "127.0.0.1", 11112] },
--   "LuaScripts": ["/etc/orthanc/orthanc-route.lua"]

local NODE = 'amdnode'
-- Add XC or OT here if all such images in this archive are of eyes.
local EYE_MODALITIES = { OP = true, OPT = true }
-- These are routed only if the header speaks of an eye or an eye camera.
local GENERAL_MODALITIES = { XC = true, OT = true, SC = true }
local EYE_WORDS = { 'eye', 'retina', 'fundus', 'macula', 'ophthalm', 'oct%f[%A]', 'visucam' }
local DESCRIBING_TAGS = { 'BodyPartExamined', 'StudyDescription', 'SeriesDescription', 'ManufacturerModelName' }
-- Holds Orthanc's IDs of what is still to be sent, so that a restart of Orthanc loses none.
local QUEUE_FILE = (GetOrthancConfiguration().StorageDirectory or '.') .. '/amdnode-route.queue'

local fresh, failed = {}, {} -- failed ones go singly and in turn, so that one which is refused holds up no other
local job, sending, pausing = nil, {}, nil

local function is_eye_image(tags)
  if not GENERAL_MODALITIES[tags.Modality] or EYE_MODALITIES[tags.Modality] then
    return EYE_MODALITIES[tags.Modality]
  end
  local described = ''
  for _, tag in ipairs(DESCRIBING_TAGS) do
    described = described .. ' ' .. tostring(tags[tag] or ''):lower()
  end
  for _, region in ipairs(tags.AnatomicRegionSequence or {}) do
    described = described .. ' ' .. tostring(region.CodeMeaning or ''):lower()
  end
  for _, word in ipairs(EYE_WORDS) do
    if described:find('%f[%a]' .. word) then return true end
  end
  return false
end

local function write_queue(mode, ...)
  local file, problem = io.open(QUEUE_FILE, mode)
  if not file then return print('amdnode route: cannot write ' .. problem) end
  for _, instances in ipairs({ ... }) do
    for _, instance in ipairs(instances) do file:write(instance, '\n') end
  end
  file:close()
end

local function send_next()
  while not job and #fresh + #failed > 0 do
    local taken = fresh
    if #fresh > 0 then fresh = {} else taken = { table.remove(failed, 1) } end
    sending = {}
    for _, instance in ipairs(taken) do
      if RestApiGet('/instances/' .. instance) then table.insert(sending, instance) end -- else it was deleted
    end
    if #sending > 0 then
      local request = DumpJson({ Resources = sending, Synchronous = false }, true)
      local answer = RestApiPost('/modalities/' .. NODE .. '/store', request)
      if not answer then
        for _, instance in ipairs(sending) do table.insert(failed, instance) end
        return print('amdnode route: cannot send; is "' .. NODE .. '" among the DicomModalities?')
      end
      job = ParseJson(answer).ID
    end
  end
  if not job then write_queue('w') end
end

function Initialize()
  local file = io.open(QUEUE_FILE)
  if file then
    for instance in file:lines() do table.insert(fresh, instance) end
    file:close()
  end
  send_next()
end

-- Orthanc 1.10 gives Lua no timer, and sleeping would block its REST API. But the job that SendToModality makes lasts
-- for DicomAssociationCloseDelay, 5 seconds by default, and its end starts the next try. That call works only in
-- OnStoredInstance, so the image is offered to Orthanc again, which finds it already stored.
local function pause(instance)
  local file = RestApiGet('/instances/' .. instance .. '/file')
  if file and RestApiPost('/instances', file) then pausing = instance else send_next() end
end

function OnStoredInstance(instance, tags, _, origin)
  if instance == pausing and origin.RequestOrigin == 'Lua' then
    SendToModality(instance, NODE)
  elseif tags.Manufacturer ~= 'amdnode' and is_eye_image(tags) then
    table.insert(fresh, instance)
    write_queue('a', { instance })
    send_next()
  end
end

function OnJobSuccess(id)
  if id == job then job = nil end
  send_next()
end

function OnJobFailure(id)
  if id ~= job then return send_next() end
  job = nil
  for _, instance in ipairs(sending) do table.insert(failed, instance) end
  write_queue('w', failed, fresh)
  if #fresh > 0 then send_next() else pause(sending[1]) end
end
