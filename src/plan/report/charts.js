// The arena and the live bytes, on canvases so that their cost hardly grows with the plan.

const MARGIN = { left: 66, right: 8, top: 8, bottom: 22 };
// How many pixels away the pointer still finds a buffer that is too small to hit.
const REACH = 4;

// What both charts show: `edges` has the start of each stage across, and then the end of the last.
const view = { isTimed: false, edges: [], left: 0, right: 1, low: 0, high: 1 };

function measureAcross(isTimed) {
  let end = 0;
  view.isTimed = isTimed;
  view.edges = [0, ...plan.stages.map((stage) => (end += isTimed ? stage.seconds : 1))];
  showAll();
}

function showAll() {
  Object.assign(view, { left: 0, right: view.edges.at(-1) || 1, low: 0, high: plan.arenaBytes || 1 });
}

const edge = (stage) => view.edges[Math.min(stage, plan.stages.length)];
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// Round numbers from `from` to `to`, at most about `count` of them.
function* ticks(from, to, count, base, least) {
  const wanted = Math.max((to - from) / Math.max(count, 1), least);
  const unit = base ** Math.floor(Math.log(wanted) / Math.log(base));
  const step = unit * (base === 2 ? [1, 2, 4] : [1, 2, 5, 10, 20]).find((factor) => unit * factor >= wanted);
  for (let number = Math.ceil(from / step); number * step <= to; number++) yield number * step;
}

// A picture, and above it a layer for what follows the pointer.
class Chart {
  constructor(box, heights) {
    this.box = box;
    this.heights = heights;
    [this.picture, this.marks] = [...box.children].map((canvas) => canvas.getContext("2d"));
  }

  resize() {
    const { clientWidth, clientHeight } = this.box;
    for (const context of [this.picture, this.marks]) {
      context.canvas.width = clientWidth * devicePixelRatio;
      context.canvas.height = clientHeight * devicePixelRatio;
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = `11px ${getComputedStyle(this.box).fontFamily}`;
    }
    this.width = clientWidth - MARGIN.left - MARGIN.right;
    this.height = clientHeight - MARGIN.top - MARGIN.bottom;
    [this.low, this.high] = this.heights();
  }

  x(across) {
    return MARGIN.left + ((across - view.left) / (view.right - view.left)) * this.width;
  }

  y(bytes) {
    return MARGIN.top + ((this.high - bytes) / (this.high - this.low)) * this.height;
  }

  // Where a pointer is, held within the plot: in pixels, and in the axes' own units.
  locate(event) {
    const corner = this.box.getBoundingClientRect();
    const within = (pixels, size) => Math.min(Math.max(pixels / size, 0), 1);
    const right = within(event.clientX - corner.left - MARGIN.left, this.width);
    const down = within(event.clientY - corner.top - MARGIN.top, this.height);
    const across = view.left + right * (view.right - view.left);
    const bytes = this.high - down * (this.high - this.low);
    const stage = Math.min(view.edges.findLastIndex((start) => start <= across), plan.stages.length - 1);
    return { x: this.x(across), y: this.y(bytes), across, bytes, stage };
  }

  // A buffer that is written over its operand takes its place halfway through the stage.
  rectangle({ born, dies, offset, bytes, inPlace }) {
    const start = this.x(inPlace ? (edge(born) + edge(born + 1)) / 2 : edge(born));
    const top = this.y(offset + bytes);
    return [start, top, Math.max(this.x(edge(dies + 1)) - start, 1), Math.max(this.y(offset) - top, 1)];
  }

  clipped(context, draw) {
    context.save();
    context.beginPath();
    context.rect(MARGIN.left, MARGIN.top - 1, this.width + 1, this.height + 2);
    context.clip();
    draw(context);
    context.restore();
  }

  drawAxes() {
    const context = this.picture;
    const [rule, faint] = [colour("rule"), colour("faint")];
    context.textBaseline = "middle";
    context.textAlign = "right";
    // Far up a large arena, rounded offsets would all look alike.
    const label = this.high > 20 * (this.high - this.low) ? inDigits : inBytes;
    for (const bytes of ticks(this.low, this.high, this.height / 30, 2, 1)) {
      context.fillStyle = rule;
      context.fillRect(MARGIN.left, Math.round(this.y(bytes)), this.width, 1);
      context.fillStyle = faint;
      context.fillText(label(bytes), MARGIN.left - 6, this.y(bytes), MARGIN.left - 6);
    }
    for (const across of ticks(view.left, view.right, this.width / 80, 10, view.isTimed ? 1e-9 : 1)) {
      const text = view.isTimed ? `${+(across * 1e3).toFixed(6)} ms` : across ? inDigits(across) : "stage 0";
      context.textAlign = this.x(across) > MARGIN.left + this.width - 20 ? "right" : "center";
      context.fillText(text, this.x(across), MARGIN.top + this.height + 13);
    }
  }

  // Shades one stage, and lets `more` add to the layer.
  mark(stage, more = () => {}) {
    this.marks.clearRect(0, 0, this.box.clientWidth, this.box.clientHeight);
    this.clipped(this.marks, (context) => {
      context.strokeStyle = context.fillStyle = colour("text");
      if (plan.stages[stage]) {
        const start = this.x(edge(stage));
        context.globalAlpha = 0.16;
        context.fillRect(start, MARGIN.top, Math.max(this.x(edge(stage + 1)) - start, 2), this.height);
        context.globalAlpha = 1;
      }
      more(context);
    });
  }
}

const arena = new Chart($("#arena"), () => [view.low, view.high]);
const live = new Chart($("#live"), () => [0, plan.arenaBytes || 1]);

function drawArena(isWanted) {
  const colours = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, colour(kind)]));
  const gap = colour("card");
  arena.resize();
  arena.drawAxes();
  arena.clipped(arena.picture, (context) => {
    context.strokeStyle = gap;
    context.textAlign = "left";
    for (const buffer of plan.buffers) {
      const [x, y, width, height] = arena.rectangle(buffer);
      if (x + width < 0 || y + height < 0 || x > MARGIN.left + arena.width || y > MARGIN.top + arena.height) continue;
      context.globalAlpha = isWanted(buffer) ? 1 : 0.15;
      context.fillStyle = colours[buffer.kind];
      context.fillRect(x, y, width, height);
      if (width > 3 && height > 3) context.strokeRect(x, y, width, height);
      const name = buffer.madeBy.result ?? buffer.madeBy.name;
      const start = Math.max(x, MARGIN.left) + 4;
      if (height > 13 && x + width - start > 14 && context.measureText(name).width < x + width - start - 4) {
        context.fillStyle = ["saved", "retained", "output"].includes(buffer.kind) ? "#fff" : "#10151c";
        context.fillText(name, start, Math.min(Math.max(y, MARGIN.top) + 8, y + height - 6));
      }
    }
  });
}

function drawLive() {
  const colours = Object.fromEntries(["forward", "backward", "update"].map((phase) => [phase, colour(phase)]));
  live.resize();
  live.drawAxes();
  live.clipped(live.picture, (context) => {
    plan.stages.forEach(({ liveBytes, kernels }, stage) => {
      const [start, end] = [stage, stage + 1].map((number) => Math.round(live.x(edge(number))));
      context.fillStyle = colours[kernels[0]?.operation.phase ?? "forward"];
      context.fillRect(start, live.y(liveBytes), Math.max(end - start, 1), live.y(0) - live.y(liveBytes));
    });
  });
  const [context, peak] = [live.picture, live.x((edge(plan.peakStage) + edge(plan.peakStage + 1)) / 2)];
  if (plan.buffers.length && peak >= MARGIN.left && peak <= MARGIN.left + live.width) {
    context.fillStyle = colour("text");
    context.textAlign = "center";
    context.fillText("▾", peak, live.y(plan.stages[plan.peakStage].liveBytes) - 4);
  }
}

// The nearest within reach. Of two that overlap, the later one lies on top.
function bufferAt({ x, y }) {
  let [nearest, least] = [undefined, REACH];
  for (const buffer of plan.buffers) {
    const [left, top, width, height] = arena.rectangle(buffer);
    const distance = Math.max(left - x, x - left - width, top - y, y - top - height, 0);
    if (distance <= least) [nearest, least] = [buffer, distance];
  }
  return nearest;
}

// A drag that is nearly flat, or nearly upright, zooms along one axis only.
function zoomTo(from, to) {
  if (Math.abs(from.x - to.x) > REACH) {
    const [left, right] = [from.across, to.across].sort((a, b) => a - b);
    Object.assign(view, { left, right: Math.max(right, left + (view.isTimed ? 1e-8 : 1)) });
  }
  if (Math.abs(from.y - to.y) > REACH) {
    const [low, high] = [from.bytes, to.bytes].sort((a, b) => a - b);
    Object.assign(view, { low, high: Math.max(high, low + 16, low * (1 + 1e-9)) });
  }
}
