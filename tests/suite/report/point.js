// Moves the pointer over the whole arena, and leaves what the page showed as JSON in a comment.
const box = document.querySelector("#arena");
const { left, top, right, bottom } = box.getBoundingClientRect();
const details = new Set();
for (let clientX = left; clientX < right; clientX += 12) {
  for (let clientY = top; clientY < bottom; clientY += 12) {
    box.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY }));
    const marked = document.querySelector(".line.maker")?.textContent;
    details.add(`${document.querySelector("#details").innerText}\nmarked: ${marked}`);
  }
}
const texts = (selector) => [...document.querySelectorAll(selector)].map((found) => found.textContent);
const seen = {
  details: [...details],
  title: texts("h1")[0],
  lines: texts(".line"),
  legend: texts("#legend button"),
  kernels: texts("#kernels tbody tr").length,
  injected: texts("img, marquee").length + (globalThis.injected ?? 0),
};
document.body.replaceChildren(document.createComment(`seen ${JSON.stringify(seen).replaceAll(">", "\\u003e")}`));
