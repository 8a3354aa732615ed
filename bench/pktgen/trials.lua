-- Runs trials in Pktgen for `shunt-bench wire`, which gives one order on each line of the standard
-- input. An answer ends with a line of "@@" and numbers. When the input ends, so does Pktgen.
--
-- The frames are those of the capture that Pktgen was started with (-s).

local SETTLE_MS = 100
-- Pktgen reads the ports' counters once a second.
local REFRESH_MS = 1200
local LINK_WAIT_MS = 15000
local MOST_SAMPLES = 50000

local out, back, sample_file, is_stale
local orders = {}

local function counters()
  local sending = pktgen.portStats(out, "port")[out]
  local receiving = pktgen.portStats(back, "port")[back]
  return sending.opackets, receiving.ipackets
end

local function megabits(port)
  return tonumber(pktgen.linkState(port)[port]:match("UP%-(%d+)"))
end

-- The addresses are for the probes that measure latency. Answers with the link's speed.
function orders.prepare(sender, receiver, mac, source, destination, file)
  out, back, sample_file = tonumber(sender), tonumber(receiver), file
  pktgen.screen("off")
  pktgen.set_mac(out, "dst", mac)
  pktgen.set_ipaddr(out, "src", source .. "/24")
  pktgen.set_ipaddr(out, "dst", destination)
  pktgen.pcap(out, "on")
  for _ = 1, LINK_WAIT_MS // SETTLE_MS do
    if megabits(out) and megabits(back) then
      return megabits(out)
    end
    pktgen.delay(SETTLE_MS)
  end
  error("a link stays down")
end

-- Sends at `percent` of the link's speed, and at most `frames` if no order stops it.
function orders.start(percent, frames, probes)
  pktgen.set(out, "rate", tonumber(percent))
  pktgen.set(out, "count", tonumber(frames))
  for _, port in ipairs({ out, back }) do
    pktgen.latency(port, probes)
  end
  if probes == "on" then
    pktgen.latsampler_params(back, "simple", MOST_SAMPLES, MOST_SAMPLES, sample_file)
    pktgen.latsampler(back, "on")
  end
  -- Pktgen first catches up with the schedule of a trial that it could not keep.
  pktgen.delay(SETTLE_MS)
  pktgen.start(out)
end

function orders.stop()
  pktgen.stop(out)
  is_stale = true
end

-- Answers with the frames sent and received so far, and has the samples written.
function orders.count()
  if is_stale then
    pktgen.delay(REFRESH_MS)
    pktgen.latsampler(back, "off")
    is_stale = false
  end
  return counters()
end

local function serve()
  for line in io.lines() do
    local words = {}
    for word in line:gmatch("[^\t]+") do
      words[#words + 1] = word
    end
    local answer = { orders[words[1]](table.unpack(words, 2)) }
    io.write("\n@@ ", table.concat(answer, " "), "\n")
    io.flush()
  end
end

local ok, problem = pcall(serve)
if not ok then
  io.write("\n", tostring(problem), "\n")
end
pktgen.stop("all")
pktgen.quit()
