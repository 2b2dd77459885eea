// What the pointer and the keys do, and the details of whatever they point at.

const LINES_LISTED = 6;

// The buffer that a click has kept, and what picks the buffers that are not dimmed.
let kept;
let filter;
let dragStart;

const facts = (pairs) =>
  element("dl", {}, ...pairs.flatMap(([term, ...words]) => [element("dt", {}, term), element("dd", {}, ...words)]));

function showBuffer(buffer, stage) {
  const { kind, contents, bytes, offset, born, dies, madeBy, lastReader, reason, inPlace } = buffer;
  const until = dies < plan.stages.length ? `to ${dies}` : "to the end";
  $("#details").replaceChildren(
    element("h2", {}, swatch(kind), `${contents}, ${inBytes(bytes)}${buffer === kept ? " (kept)" : ""}`),
    element("code", {}, lineText(madeBy)),
    facts([
      [kind === "recomputed" ? "Made again by" : "Made by", describe(madeBy)],
      ["Last read by", lastReader ? describe(lastReader) : kind === "output" ? "the caller" : "its own stage"],
      ["Lives", born === dies ? `in stage ${born}` : `from stage ${born} ${until}`],
      ["Why", reason],
      ["Offset", inDigits(offset), inPlace ? ", written over its operand" : ""],
    ]),
  );
  markLines(madeBy, lastReader);
  markStage(stage, (context) => {
    context.lineWidth = 2;
    context.strokeRect(...arena.rectangle(buffer));
  });
}

function showStage(stage) {
  const lines = linesAlive(stage);
  const listed = lines.slice(0, LINES_LISTED).map(({ operation, bytes }) => [
    inBytes(bytes),
    element("code", {}, `${operation.line}: ${lineText(operation) || describe(operation)}`),
  ]);
  const rest = lines.slice(LINES_LISTED);
  if (rest.length) listed.push([inBytes(rest.reduce((sum, line) => sum + line.bytes, 0)), `on ${counted(rest.length, "more line")}`]);
  const when = stage === plan.peakStage ? `at the peak, in stage ${stage}` : `in stage ${stage}`;
  $("#details").replaceChildren(element("h2", {}, lines.length ? `Alive ${when}` : "Nothing is in the arena"), facts(listed));
  markLines(plan.stages[stage]?.kernels[0]?.operation);
  markStage(stage);
}

function markStage(number, more) {
  arena.mark(more ? undefined : number, more);
  live.mark(number);
  const stage = plan.stages[number];
  const words = stage && [
    `${inBytes(stage.liveBytes)} in stage ${number}`,
    ...(plan.hasTimes ? [`${inTime(stage.seconds)} on ${counted(stage.threads, "thread")}`] : []),
    ...stage.kernels.slice(0, 1).map((kernel) => describe(kernel.operation)),
  ];
  $("#stage").textContent = words ? words.join(" · ") : "";
}

// With the pointer on nothing, the page shows what was kept, or else the peak.
function rest() {
  if (kept) showBuffer(kept, kept.born);
  else showStage(plan.peakStage);
}

function draw() {
  drawArena(filter?.holds ?? (() => true));
  drawLive();
  const isWhole = view.left === 0 && view.low === 0 && view.right >= view.edges.at(-1) && view.high >= plan.arenaBytes;
  $("#reset").disabled = isWhole && !filter && !kept;
  for (const button of $("#legend").children) button.ariaPressed = filter?.key === button.value;
}

function update() {
  draw();
  rest();
}

// Choosing the same filter again takes it off.
function setFilter(key, holds) {
  filter = key === filter?.key ? undefined : { key, holds };
  $("#search").value = "";
  update();
}

function reset() {
  kept = filter = undefined;
  $("#search").value = "";
  showAll();
  update();
}

$("#arena").onpointerdown = (event) => {
  if (event.button !== 0) return;
  dragStart = arena.locate(event);
  arena.box.setPointerCapture(event.pointerId);
};

$("#arena").onpointermove = (event) => {
  const at = arena.locate(event);
  if (dragStart) {
    return arena.mark(undefined, (context) => {
      context.strokeRect(dragStart.x, dragStart.y, at.x - dragStart.x, at.y - dragStart.y);
    });
  }
  const buffer = bufferAt(at);
  if (buffer) showBuffer(buffer, at.stage);
  else showStage(at.stage);
};

$("#arena").onpointerup = (event) => {
  if (!dragStart) return;
  const at = arena.locate(event);
  if (Math.abs(at.x - dragStart.x) > REACH || Math.abs(at.y - dragStart.y) > REACH) zoomTo(dragStart, at);
  else kept = bufferAt(at) === kept ? undefined : bufferAt(at);
  dragStart = undefined;
  update();
};

$("#arena").onkeydown = (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction) return;
  const wanted = plan.buffers.filter(filter?.holds ?? (() => true));
  kept = wanted.at((Math.max(wanted.indexOf(kept), direction < 0 ? 0 : -1) + direction) % wanted.length);
  event.preventDefault();
  update();
};

$("#live").onpointermove = (event) => showStage(live.locate(event).stage);
$("#arena").onpointercancel = () => (dragStart = undefined);
$("#arena").onpointerleave = $("#live").onpointerleave = $("#kernels tbody").onpointerleave = rest;
$("#arena").ondblclick = $("#reset").onclick = reset;
document.onkeydown = (event) => void (event.key === "Escape" && reset());

$("#search").oninput = ({ target }) => {
  const word = target.value.trim().toLowerCase();
  const holds = ({ madeBy: { name, result, module } }) => [name, result, module].some((text) => text?.toLowerCase().includes(word));
  filter = word ? { holds } : undefined;
  update();
};

$("#axis").hidden = !plan.hasTimes;
$("#axis").onchange = ({ target }) => {
  measureAcross(target.value === "time");
  update();
};

if (plan.files.length) {
  $("#title").textContent = lastPart(plan.files[0].name);
  document.title = `${$("#title").textContent} · graphc report`;
}

const figures = [
  ["Arena", inBytes(plan.arenaBytes)],
  ["Lower bound", inBytes(plan.lowerBoundBytes)],
  ["Persistent", inBytes(plan.persistentBytes)],
  ["Buffers", inDigits(plan.buffers.length)],
  ["Kernels", inDigits(plan.kernels.length)],
  ...(plan.hasTimes ? [["Step", inTime(stepSeconds)]] : []),
];
$("#figures").append(...figures.map(([term, value]) => element("div", {}, element("dt", {}, term), element("dd", {}, value))));

for (const [kind, words] of Object.entries(KINDS)) {
  const holds = (buffer) => buffer.kind === kind;
  const button = element("button", { value: kind, onclick: () => setFilter(kind, holds) }, swatch(kind), words);
  if (plan.buffers.some(holds)) $("#legend").append(button);
}

listKernels((kernel) => {
  showStage(kernel.stage);
  markLines(kernel.operation);
});
listSource((file, line) => {
  const holds = ({ madeBy }) => madeBy.file === file && madeBy.line === line;
  // The line's own values come before its gradients and its scratch memory.
  const isOwn = (buffer) => buffer.madeBy.phase === "forward" && buffer.kind !== "scratch";
  const largest = plan.buffers.filter(holds).sort((a, b) => isOwn(b) - isOwn(a) || b.bytes - a.bytes)[0];
  const key = `${file}:${line}`;
  if (!largest) {
    $("#details").replaceChildren(
      element("h2", {}, `Line ${line} has no buffer`),
      element("p", {}, "What it makes is persistent, a view, not needed, or made and used inside one stage."),
    );
    return markLines({ file, line });
  }
  kept = key === filter?.key ? undefined : largest;
  filter = key === filter?.key ? undefined : { key, holds };
  $("#search").value = "";
  draw();
  if (kept) showBuffer(kept, kept.born);
  else markStage(undefined);
  markLines({ file, line }, kept?.lastReader);
});

const tradeoff = ([budget, time]) =>
  element("span", { title: "The estimated time, beside that with no budget" }, element("code", {}, budget), ` ${time.toFixed(2)}× the time`);
if (plan.curve.length) $("#curve").append(...plan.curve.map(tradeoff));
else $("#curve").remove();

measureAcross($("#axis").value === "time");
update();
new ResizeObserver(update).observe($("#arena"));
matchMedia("(prefers-color-scheme: dark)").onchange = update;
