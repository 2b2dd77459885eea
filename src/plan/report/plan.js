// The plan, and the words for its parts.

const $ = (selector) => document.querySelector(selector);
const plan = JSON.parse($("#plan").textContent);

const KINDS = {
  forward: "forward",
  saved: "saved for backward",
  retained: "retained for a later pass",
  backward: "backward",
  update: "for the update",
  recomputed: "recomputed",
  scratch: "scratch",
  output: "output",
};

for (const stage of plan.stages) Object.assign(stage, { seconds: 0, kernels: [] });
for (const kernel of plan.kernels) {
  kernel.operation = plan.operations[kernel.operation];
  plan.stages[kernel.stage].kernels.push(kernel);
  plan.stages[kernel.stage].seconds += kernel.seconds;
}
for (const buffer of plan.buffers) {
  buffer.madeBy = plan.operations[buffer.madeBy];
  buffer.lastReader = plan.operations[buffer.lastReader];
}
const stepSeconds = plan.stages.reduce((sum, stage) => sum + stage.seconds, 0);

// Children that are strings become text nodes. Nothing on this page is parsed as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(kind) {
  return element("span", { className: "swatch", style: `background: var(--${kind})` });
}

function scaled(amount, base, units) {
  let power = 0;
  while (power < units.length - 1 && amount >= base ** (power + 1)) power++;
  const value = amount / base ** power;
  return `${+value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0)} ${units[power]}`;
}

const inBytes = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const inTime = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
const inDigits = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${inDigits(count)} ${noun}${count === 1 ? "" : "s"}`;
const lastPart = (path) => path.split(/[\\/]/).pop();

function describe({ name, result, phase, file, line, module }) {
  const gradient = phase === "backward" && name !== "backward" && name !== "grad" ? "gradient of " : "";
  const place = plan.files.length > 1 ? `${lastPart(plan.files[file].name)}:${line}` : `line ${line}`;
  return `${gradient}${result ? `${result} (${name})` : name}, ${place}${module ? ` in ${module}` : ""}`;
}

const isAlive = (buffer, stage) => buffer.born <= stage && stage <= buffer.dies;
