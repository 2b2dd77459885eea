// The source files. The browser lays out only the blocks of lines that are in sight.

const LINES_IN_A_BLOCK = 100;
const LINE_HEIGHT = 19;
// A line of literal values can have megabytes.
const WIDEST_LINE = 400;

const lineElements = plan.files.map(() => []);
const lineElement = (operation) => operation && lineElements[operation.file][operation.line - 1];
const shortened = (text) => (text.length > WIDEST_LINE ? `${text.slice(0, WIDEST_LINE)}…` : text);
const lineText = ({ file, line }) => shortened(plan.files[file].lines[line - 1] ?? "").trim();

// The bytes that each line has alive in a stage, largest first.
function linesAlive(stage) {
  const lines = new Map();
  // An operand and the result that is written over it are the same bytes.
  const alive = new Map(plan.buffers.filter((buffer) => isAlive(buffer, stage)).map((buffer) => [buffer.offset, buffer]));
  for (const { madeBy, bytes } of alive.values()) {
    const key = `${madeBy.file}:${madeBy.line}`;
    lines.set(key, { operation: madeBy, bytes: (lines.get(key)?.bytes ?? 0) + bytes });
  }
  return [...lines.values()].sort((a, b) => b.bytes - a.bytes);
}

function listSource(onClick) {
  const pane = $("#source .scroll");
  plan.files.forEach(({ name, lines }, file) => {
    if (plan.files.length > 1 || !lines.length) pane.append(element("h3", {}, name, lines.length ? "" : " was not found"));
    lineElements[file] = lines.map((text, index) => {
      const words = element("span", {}, shortened(text));
      words.dataset.number = index + 1;
      return element("div", { className: "line", onclick: () => onClick(file, index + 1) }, words);
    });
    for (let first = 0; first < lines.length; first += LINES_IN_A_BLOCK) {
      const block = lineElements[file].slice(first, first + LINES_IN_A_BLOCK);
      const style = `contain-intrinsic-height: ${block.length * LINE_HEIGHT}px; --digits: ${`${lines.length}`.length + 1.5}ch`;
      pane.append(element("div", { className: "lines", style }, ...block));
    }
  });
  for (const { operation, bytes } of linesAlive(plan.peakStage)) {
    lineElement(operation)?.setAttribute("data-bytes", inBytes(bytes));
  }
}

let markedLines = [];

function markLines(maker, reader) {
  for (const line of markedLines) line?.classList.remove("maker", "reader");
  markedLines = [lineElement(maker), lineElement(reader)];
  markedLines[1]?.classList.add("reader");
  markedLines[0]?.classList.add("maker");
  if (!markedLines[0]) return;
  const pane = $("#source .scroll");
  const top = markedLines[0].parentElement.offsetTop + ((maker.line - 1) % LINES_IN_A_BLOCK) * LINE_HEIGHT;
  if (top < pane.scrollTop || top + 2 * LINE_HEIGHT > pane.scrollTop + pane.clientHeight) {
    pane.scrollTop = top - pane.clientHeight / 2;
  }
}
