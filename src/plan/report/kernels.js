// The table of kernels.

// A longer table is slow to lay out, so more rows come only when they are asked for.
const ROWS_AT_A_TIME = 200;

const rate = (amount, { seconds }) => (seconds ? amount / seconds / 1e9 : 0);
const oneDecimal = (value) => value.toFixed(1);
const COLUMNS = [
  ...(plan.hasTimes
    ? [
        { title: "Time", value: (kernel) => kernel.seconds, show: inTime },
        { title: "Share", value: (kernel) => kernel.seconds / (stepSeconds || 1), show: (share) => `${oneDecimal(100 * share)}%` },
        { title: "GFLOP/s", value: (kernel) => rate(kernel.flops, kernel), show: oneDecimal },
        { title: "GB/s", value: (kernel) => rate(kernel.bytes, kernel), show: oneDecimal },
      ]
    : [
        { title: "FLOP", value: (kernel) => kernel.flops, show: (flops) => scaled(flops, 1000, ["", "k", "M", "G", "T"]) },
        { title: "Moved", value: (kernel) => kernel.bytes, show: inBytes },
      ]),
  { title: "Stage", value: (kernel) => kernel.stage, show: inDigits, ascends: true },
];

function listKernels(onPoint, order = COLUMNS[0], rows = ROWS_AT_A_TIME) {
  const heading = (column) => {
    const button = element("button", { onclick: () => listKernels(onPoint, column) }, column.title);
    const ariaSort = column !== order ? null : column.ascends ? "ascending" : "descending";
    return element("th", { className: "number", ariaSort }, button);
  };
  const row = (kernel) =>
    element(
      "tr",
      { onpointerenter: () => onPoint(kernel) },
      ...COLUMNS.map(({ value, show }) => element("td", { className: "number" }, show(value(kernel)))),
      element("td", { title: describe(kernel.operation) }, swatch(kernel.operation.phase), describe(kernel.operation)),
      element("td", { title: kernel.summary }, kernel.summary),
    );
  const sorted = plan.kernels.toSorted((a, b) => (order.value(a) - order.value(b)) * (order.ascends ? 1 : -1));
  const left = Math.max(sorted.length - rows, 0);
  $("#kernels thead tr").replaceChildren(...COLUMNS.map(heading), element("th", {}, "Operation"), element("th", {}, "Kernel"));
  $("#kernels tbody").replaceChildren(...sorted.slice(0, rows).map(row));
  $("#kernels .hint").textContent = plan.hasTimes ? "median times; a heading sorts them" : "not timed; a heading sorts them";
  Object.assign($("#kernels .bar button"), {
    hidden: left === 0,
    textContent: `Show more (${inDigits(left)} left)`,
    onclick: () => listKernels(onPoint, order, rows * 3),
  });
}
