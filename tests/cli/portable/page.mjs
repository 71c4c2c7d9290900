// Uses the example page, which lies in the current folder: page.mjs FOLDER_FOR_SCREENSHOTS

import assert from "node:assert/strict";

import { openBrowser } from "../../../crates/import/tests/peers/browser.mjs";

const STROKES = {
  7: [[70, 60], [205, 60], [120, 230]],
  2: [[80, 90], [110, 55], [165, 55], [190, 95], [165, 145], [80, 220], [210, 220]],
};

const browser = await openBrowser(".");
const status = (page, words) => page.locator("#status", { hasText: words }).waitFor({ timeout: 120_000 });
const failure = (page, work) => page.evaluate(work).then(() => "no failure", (error) => error.message);
try {
  const page = await browser.open("index.html");
  for (const [target, name] of [["wasm", "WebAssembly"], ["webgpu", "WebGPU on .*, a software driver on the CPU"]]) {
    await page.selectOption("#target", target);
    for (const [digit, points] of Object.entries(STROKES)) {
      await page.click("#clear");
      await status(page, new RegExp(`Ready on ${name}`));
      const { x, y } = await page.locator("canvas").boundingBox();
      for (const [position, [right, down]] of points.entries()) {
        await page.mouse.move(x + right, y + down);
        if (position === 0) await page.mouse.down();
      }
      await page.mouse.up();
      await status(page, new RegExp(`[0-9.]+ ms with ${name}`));
      assert.equal(await page.textContent("#digit"), digit);
    }
    await page.screenshot({ path: `${process.argv[2]}/${target}.png` });
  }

  const withThreads = async () => {
    const { create } = await import("./mnist_wasm.mjs");
    const image = Float32Array.from({ length: 784 }, (_, i) => i % 3);
    const run = async (model) => String(Object.values(await model.run({ [model.inputs[0].name]: image })));
    return (await run(await create({ threads: 2 }))) === (await run(await create({ threads: 1 })));
  };
  assert.match(await failure(page, withThreads), /cross-origin isolated/);
  assert.equal(await (await browser.open("blank?isolated")).evaluate(withThreads), true);

  assert.match(await failure(page, async () => (await import("./vast.mjs")).create()), /maxBufferSize of 8000000000, and this GPU's limit is/);
  assert.match(await failure(page, async () => {
    const { requestDevice } = GPUAdapter.prototype;
    let device;
    GPUAdapter.prototype.requestDevice = async function (wishes) {
      return (device = await requestDevice.call(this, wishes));
    };
    const model = await (await import("./mnist_webgpu.mjs")).create();
    device.destroy();
    await model.run({ [model.inputs[0].name]: new Float32Array(784) });
  }), /the GPU was lost/);

  const plain = await browser.open("index.html", () => delete Navigator.prototype.gpu);
  await plain.selectOption("#target", "webgpu");
  await status(plain, "there is no WebGPU here");
} finally {
  await browser.close();
}
