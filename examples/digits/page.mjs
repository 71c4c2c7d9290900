// Classifies the digit on the canvas, with the module of the chosen target.

/**
 * @typedef {object} Model
 * @property {{ name: string }[]} inputs
 * @property {string} device
 * @property {(inputs: Record<string, Float32Array>) => Promise<Record<string, Float32Array>>} run
 */

const SIDE = 28;
// MNIST's digits fit a box of this side, in the middle of the image.
const BOX = 20;

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [digit, status, target] = [element("digit"), element("status"), /** @type {HTMLSelectElement} */ (element("target"))];
const canvas = document.getElementsByTagName("canvas")[0];
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
Object.assign(pen, { strokeStyle: "white", lineWidth: 22, lineCap: "round", lineJoin: "round" });
const meters = Array.from({ length: 10 }, () => (
  element("scores").appendChild(document.createElement("li")).appendChild(document.createElement("meter"))
));

/** @type {Record<string, Promise<Model>>} */
const models = {};
/** @type {{ x: number, y: number }[]} */
let points = [];

/** The first runs also compile, so they are made before any is timed. @type {(name: string) => Promise<Model>} */
async function load(name) {
  const { create } = await import(`./mnist_${name}.mjs`);
  /** @type {Model} */
  const model = await create();
  for (let run = 0; run < 5; run++) await model.run({ [model.inputs[0].name]: new Float32Array(SIDE * SIDE) });
  return model;
}

function pixels() {
  const [xs, ys] = [points.map(({ x }) => x), points.map(({ y }) => y)];
  const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
  const side = ((Math.max(right - left, bottom - top) + pen.lineWidth) * SIDE) / BOX;
  const small = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(SIDE, SIDE).getContext("2d"));
  small.imageSmoothingQuality = "high";
  small.drawImage(canvas, (left + right - side) / 2, (top + bottom - side) / 2, side, side, 0, 0, SIDE, SIDE);
  const { data } = small.getImageData(0, 0, SIDE, SIDE);
  return Float32Array.from({ length: SIDE * SIDE }, (_, pixel) => data[4 * pixel + 3] / 255);
}

/** @param {Float32Array} scores */
function show(scores) {
  const best = Math.max(...scores);
  const powers = scores.map((score) => Math.exp(score - best));
  const total = powers.reduce((sum, power) => sum + power, 0);
  meters.forEach((meter, position) => (meter.value = scores.length ? powers[position] / total : 0));
  digit.textContent = scores.length ? String(scores.indexOf(best)) : "";
}

/** @param {string} text */
function say(text, hasFailed = false) {
  status.textContent = text;
  status.classList.toggle("failed", hasFailed);
}

async function classify() {
  const name = target.value;
  show(new Float32Array());
  try {
    if (!models[name]) say("Loading…");
    const model = await (models[name] ??= load(name));
    if (name !== target.value) return;
    if (points.length === 0) return say(`Ready on ${model.device}`);
    const [image, start] = [pixels(), performance.now()];
    const [scores] = Object.values(await model.run({ [model.inputs[0].name]: image }));
    say(`${(performance.now() - start).toFixed(1)} ms with ${model.device}`);
    show(scores);
  } catch (error) {
    delete models[name];
    if (name === target.value) say(error instanceof Error ? error.message : String(error), true);
  }
}

/** @param {PointerEvent} event */
function drawTo({ offsetX: x, offsetY: y }) {
  points.push({ x, y });
  pen.lineTo(x, y);
  pen.stroke();
}

canvas.addEventListener("pointerdown", (event) => {
  canvas.setPointerCapture(event.pointerId);
  pen.beginPath();
  pen.moveTo(event.offsetX, event.offsetY);
  drawTo(event);
});
canvas.addEventListener("pointermove", (event) => canvas.hasPointerCapture(event.pointerId) && drawTo(event));
canvas.onpointerup = target.onchange = classify;
element("clear").onclick = () => {
  pen.clearRect(0, 0, canvas.width, canvas.height);
  points = [];
  classify();
};
classify();
