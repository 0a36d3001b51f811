// Builds the page from the embedded JSON. Names and source are only ever inserted as text.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const { summary, timeline } = data;
const regions = summary.constructs.map((construct, index) => ({ ...construct, display: data.constructs[index] }));
const sources = new Map(Object.entries(data.sources));
const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function addElement(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function formatQuantity(value, units) {
  let index = 0;
  for (; value >= 999.5 && index + 1 < units.length; index++) value /= 1000;
  return `${value.toFixed(index === 0 ? 0 : (value < 99.95) + (value < 9.995))} ${units[index]}`;
}
const formatTime = (nanoseconds) => formatQuantity(nanoseconds, ["ns", "µs", "ms", "s"]);
const formatBytes = (bytes) => formatQuantity(bytes, ["B", "kB", "MB", "GB", "TB"]);
const formatPercent = (percent) => `${percent.toFixed(1)}%`;
const getLineId = (file, line) => `source-${[...sources.keys()].indexOf(file)}-${line}`;

function renderTimeSplit() {
  document.title = getElement("title").textContent = `offramp profile of ${data.title}`;
  for (const note of data.notes) addElement(getElement("notes"), "li", note);
  if (!summary.time) return;
  const elapsed = `${formatTime(summary.time.elapsed)} elapsed${summary.processes.length > 1 ? " (mean of the processes)" : ""}`;
  getElement("headline").textContent = `${elapsed}, peak device memory ${formatBytes(summary.peak_device_bytes)}`;
  const meanings = {
    kernels: "A kernel is running.",
    copies: "A copy is running, and no kernel.",
    waiting: "A thread waits for a GPU that is running neither: launch and wake-up latency.",
    runtime: "Starting devices, loading images, mapping, allocating and enqueueing.",
    host: "The rest: the program's own code, I/O and MPI.",
  };
  for (const [part, meaning] of Object.entries(meanings)) {
    const percent = (100 * summary.time[part]) / summary.time.elapsed;
    Object.assign(addElement(getElement("split-bar"), "div").style, { width: `${percent}%`, background: `var(--${part})` });
    const entry = addElement(getElement("split"), "div", `${part} ${formatPercent(percent)}`);
    entry.style.borderColor = `var(--${part})`;
    entry.title = meaning;
    addElement(entry, "b", formatTime(summary.time[part]));
  }
}

function renderRegions() {
  const getStatistic = (get) => (row) => (row.durations.count ? get(row.durations) : 0);
  // A heading, a row's value, and the format of a number.
  const columns = [
    ["directive", (row) => row.name ?? `${row.display.name} ${row.construct}`],
    ["function", (row) => row.function ?? ""],
    ["calls", (row) => row.calls ?? row.durations.count, String],
    ["time", (row) => row.durations.total || (row.to_device?.nanoseconds ?? 0) + (row.from_device?.nanoseconds ?? 0), formatTime],
    ["share", (row) => row.percent, formatPercent],
    ["min", getStatistic(({ min }) => min), formatTime],
    ["mean", getStatistic(({ total, count }) => total / count), formatTime],
    ["max", getStatistic(({ max }) => max), formatTime],
    ["kernel", (row) => row.kernels?.nanoseconds, formatTime],
    ["to device", (row) => row.to_device?.bytes, formatBytes],
    ["from device", (row) => row.from_device?.bytes, formatBytes],
    ["launch size", (row) => row.display?.launches.join("; ") ?? ""],
  ];
  const [headings, body] = [getElement("regions").tHead.rows[0], getElement("regions").tBodies[0]];
  const addRow = (row, className) => {
    const element = addElement(body, "tr", "", className);
    for (const [, getValue, format] of columns) {
      const value = getValue(row);
      if (format) addElement(element, "td", value ? format(value) : "");
      else addElement(element, "td", value, "text").title = value;
    }
    return element;
  };
  const expanded = new Set();
  const renderRows = () => {
    body.replaceChildren();
    for (const region of regions) {
      const row = addRow(region, "region");
      row.onclick = () => {
        if (!expanded.delete(region)) expanded.add(region);
        renderRows();
      };
      if (sources.has(region.display.source?.[0])) {
        const link = addElement(row.cells[0], "a", row.cells[0].textContent);
        link.href = `#${getLineId(...region.display.source)}`;
        link.onclick = (event) => event.stopPropagation();
        row.cells[0].replaceChildren(link);
      }
      if (!expanded.has(region)) continue;
      region.launches.forEach((launches, index) => addRow({ ...launches, name: region.display.launches[index] }, "detail"));
      for (const site of region.call_sites) addRow({ ...site, name: `from ${site.name}` }, "detail");
      for (const variable of region.variables) addRow(variable, "detail");
    }
  };
  for (const [heading, getValue, format] of columns) {
    const cell = addElement(headings, "th", "", format ? "" : "text");
    cell.ariaSort = heading === "time" ? "descending" : null;
    addElement(cell, "button", heading).onclick = () => {
      const isAscending = cell.ariaSort ? cell.ariaSort === "descending" : !format;
      for (const other of headings.cells) other.ariaSort = null;
      cell.ariaSort = isAscending ? "ascending" : "descending";
      const compare = format ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
      regions.sort((a, b) => compare(getValue(a), getValue(b)) * (isAscending ? 1 : -1));
      renderRows();
    };
  }
  renderRows();
}

function renderTimeline() {
  const [canvas, tooltip] = [getElement("timeline"), getElement("tooltip")];
  if (!timeline.tracks.length) {
    getElement("timeline-hint").textContent = "These profiles have no traces: pass --html or --trace when profiling.";
    getElement("controls").hidden = true;
    return canvas.remove();
  }
  if (timeline.resolution) getElement("timeline-hint").append(` Spans within ${formatTime(timeline.resolution)} are merged.`);
  const [LEFT, AXIS, TRACK, MEMORY, MIN_RANGE] = [190, 22, 22, 64, 200];
  const colorNames = { construct: "host", kernel: "kernels", "to device": "copies", "from device": "downloads" };
  const total = timeline.tracks.reduce((end, { spans }) => spans.reduce((end, span) => Math.max(end, span[0] + span[1]), end), summary.time?.elapsed ?? 1);
  const memoryTop = AXIS + TRACK * timeline.tracks.length;
  const height = memoryTop + MEMORY * timeline.memory.length + TRACK;
  const context = canvas.getContext("2d");
  let [start, range] = [0, total];
  const getScale = () => (canvas.clientWidth - LEFT) / range;
  const toPixel = (time) => Math.min(Math.max(LEFT + (time - start) * getScale(), LEFT), canvas.clientWidth);
  const toTime = (pixel) => start + (pixel - LEFT) / getScale();

  function drawText(text, x, y, color, maxWidth = Infinity) {
    context.fillStyle = color;
    const fittingLength = Math.floor((text.length * maxWidth) / context.measureText(text).width);
    context.fillText(fittingLength < text.length ? `${text.slice(0, Math.max(fittingLength - 1, 0))}…` : text, x, y);
  }

  function drawAxis(width) {
    const power = 10 ** Math.floor(Math.log10(range / 8));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power * getScale() > 90 || factor === 10);
    const [unit, unitName] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]].find(([unit]) => step * 10 >= unit);
    for (let time = Math.ceil(start / step) * step; toPixel(time) < width; time += step) {
      context.fillStyle = getColor("line");
      context.fillRect(toPixel(time), 4, 1, height - TRACK - 4);
      drawText(`${(time / unit).toLocaleString("en")} ${unitName}`, toPixel(time) + 4, 14, getColor("muted"));
    }
  }

  function drawTrack({ name, spans }, top, colors, width) {
    drawText(name, 0, top + 14, getColor("text"), LEFT - 8);
    // A span narrower than a pixel adds its share to that pixel, so that density shows.
    const coverage = new Map(Object.keys(colorNames).map((category) => [category, new Float32Array(width + 1)]));
    const scale = getScale();
    for (const [spanStart, duration, label] of spans) {
      if (spanStart + duration < start || spanStart > start + range) continue;
      const [category, text] = timeline.labels[label];
      const left = Math.max(LEFT + (spanStart - start) * scale, LEFT);
      const spanWidth = Math.min(LEFT + (spanStart + duration - start) * scale, width) - left;
      if (spanWidth < 1.5) {
        coverage.get(category)[Math.floor(left)] += spanWidth + 1e-6;
        continue;
      }
      context.fillStyle = colors[category];
      context.fillRect(left, top, spanWidth - (spanWidth > 3 ? 0.5 : 0), TRACK - 3);
      if (spanWidth > 36) drawText(text, left + 3, top + 14, "#fff", spanWidth - 8);
    }
    for (const [category, shares] of coverage) {
      context.fillStyle = colors[category];
      shares.forEach((share, x) => {
        context.globalAlpha = Math.min(0.25 + share, 1);
        if (share > 0) context.fillRect(x, top, 1, TRACK - 3);
      });
    }
    context.globalAlpha = 1;
  }

  function drawMemory({ name, samples }, top, width) {
    const peak = samples.reduce((peak, sample) => Math.max(peak, sample[2]), 1);
    drawText(name, 0, top + 22, getColor("text"), LEFT - 8);
    drawText(`peak ${formatBytes(peak)}`, 0, top + 38, getColor("muted"));
    const [levels, scale] = [new Float64Array(width + 1), getScale()];
    const toColumn = (time) => Math.floor(Math.min(Math.max(LEFT + (time - start) * scale, LEFT), width));
    samples.forEach(([time, bytes, samplePeak], index) => {
      const end = samples[index + 1]?.[0] ?? total;
      if (end < start || time > start + range) return;
      const first = toColumn(time);
      for (let x = first, last = toColumn(end); x <= last; x++) levels[x] = Math.max(levels[x], x === first ? samplePeak : bytes);
    });
    context.fillStyle = getColor("runtime");
    context.globalAlpha = 0.6;
    levels.forEach((bytes, x) => context.fillRect(x, top + MEMORY - 2, 1, (-(MEMORY - 10) * bytes) / peak));
    context.globalAlpha = 1;
  }

  function draw() {
    const width = canvas.clientWidth;
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    const colors = Object.fromEntries(Object.entries(colorNames).map(([category, name]) => [category, getColor(name)]));
    drawAxis(width);
    timeline.tracks.forEach((track, index) => drawTrack(track, AXIS + TRACK * index, colors, width));
    timeline.memory.forEach((series, index) => drawMemory(series, memoryTop + MEMORY * index, width));
    Object.entries(colors).forEach(([category, color], index) => {
      context.fillStyle = color;
      context.fillRect(LEFT + 110 * index, height - 14, 10, 10);
      drawText(category, LEFT + 110 * index + 15, height - 5, getColor("muted"));
    });
    getElement("range").value = `${formatTime(range)} from ${formatTime(start)}`;
  }

  function setView(newStart, newRange) {
    [start, range] = [Math.min(Math.max(newStart, 0), total - newRange), newRange];
    draw();
  }

  function zoomView(factor, center = start + range / 2) {
    const newRange = Math.min(Math.max(range * factor, MIN_RANGE), total);
    setView(center - ((center - start) * newRange) / range, newRange);
  }

  function describePoint(x, y) {
    const [time, tolerance] = [toTime(x), 1 / getScale()];
    const series = timeline.memory[Math.floor((y - memoryTop) / MEMORY)];
    if (series) return `${series.name}: ${formatBytes(series.samples.findLast((sample) => sample[0] <= time)?.[1] ?? 0)}`;
    const spans = timeline.tracks[Math.floor((y - AXIS) / TRACK)]?.spans;
    const span = spans?.findLast(([spanStart, duration]) => spanStart - tolerance <= time && time <= spanStart + duration + tolerance);
    if (!span) return "";
    const [category, name, location] = timeline.labels[span[2]];
    return `${name} (${category})${span[3] > 1 ? ` and ${span[3] - 1} more` : ""}\n${location}\n${formatTime(span[1])}`;
  }

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomView(2 ** (event.deltaY / 200), toTime(Math.max(event.offsetX, LEFT)));
  }, { passive: false });
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointerleave = () => (tooltip.hidden = true);
  canvas.onpointermove = (event) => {
    if (event.buttons) setView(start - event.movementX / getScale(), range);
    tooltip.textContent = event.offsetX < LEFT ? "" : describePoint(event.offsetX, event.offsetY);
    tooltip.hidden = !tooltip.textContent;
    tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 20)}px`;
    tooltip.style.top = `${event.clientY + 16}px`;
  };
  getElement("zoom-in").onclick = () => zoomView(1 / 4);
  getElement("zoom-out").onclick = () => zoomView(4);
  getElement("zoom-reset").onclick = () => setView(0, total);
  addEventListener("resize", draw);
  draw();
}

function renderFindings() {
  const parent = getElement("findings");
  const findings = summary.findings.map((finding, index) => ({ ...finding, text: data.findings[index] }));
  if (!findings.length) addElement(parent, "p", "No waste found.", "muted");
  for (const [directive, group] of Map.groupBy(findings, ({ place, construct }) => `${place} ${construct}`)) {
    addElement(parent, "h3", directive);
    for (const [advice, similar] of Map.groupBy(group, ({ advice }) => advice)) {
      for (const { text } of similar) addElement(parent, "p", text);
      addElement(parent, "p", advice, "muted");
    }
  }
}

function renderSources() {
  const parent = getElement("sources");
  if (!sources.size) addElement(parent, "p", "No source file was found. Build with -g, and make the page on a machine that has the source.", "muted");
  for (const [file, fileRegions] of Map.groupBy(regions, ({ display }) => display.source?.[0])) {
    if (!sources.has(file)) continue;
    const details = Object.assign(addElement(parent, "details"), { open: true });
    addElement(details, "summary", file);
    const table = addElement(details, "table", "", "source");
    const byLine = Map.groupBy(fileRegions, ({ display }) => display.source[1]);
    sources.get(file).split(/\r?\n/).forEach((text, index) => {
      const lineRegions = byLine.get(index + 1) ?? [];
      const row = addElement(table, "tr", "", lineRegions.length ? "directive" : "");
      const formatCost = ({ durations, percent, calls }) => `${formatTime(durations.total)}, ${formatPercent(percent)}, ${calls}×`;
      for (const cell of [lineRegions.map(formatCost).join("\n"), index + 1, text]) addElement(row, "td", cell);
      if (!lineRegions.length) return;
      row.id = getLineId(file, index + 1);
      row.style.setProperty("--share", `${Math.min(lineRegions.reduce((sum, { percent }) => sum + percent, 0), 100)}%`);
    });
  }
}

renderTimeSplit();
renderRegions();
renderFindings();
renderSources();
renderTimeline();
