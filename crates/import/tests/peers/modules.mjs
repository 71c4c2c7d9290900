// Serves a built module to modules.py, a line of JSON at a time: modules.mjs node|browser MODULE

import { basename, dirname } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

async function answer([address, request]) {
  try {
    const model = await (globalThis.model ??= (await import(address)).create());
    if (request === "reset") return model.reset().then(() => ({}));
    const inputs = request.map(({ name, type, shape, bytes }) => (
      [name, { data: new globalThis[type](Uint8Array.from(atob(bytes), (it) => it.charCodeAt(0)).buffer), shape }]
    ));
    const outputs = await model.run(Object.fromEntries(inputs));
    const encoded = (array) => btoa(Array.from(new Uint8Array(array.buffer), (it) => String.fromCharCode(it)).join(""));
    return { outputs: model.outputs.map(({ name, dtype }) => ({ name, dtype, shape: model.shapes[name], bytes: encoded(outputs[name]) })) };
  } catch (error) {
    return { error: error.message };
  }
}

const [place, module] = process.argv.slice(2);
const browser = place === "browser" && (await (await import("./browser.mjs")).openBrowser(dirname(module)));
const page = browser && (await browser.open("blank"));
for await (const line of createInterface({ input: process.stdin })) {
  const given = [page ? `./${basename(module)}` : pathToFileURL(module).href, JSON.parse(line)];
  console.log(JSON.stringify(await (page ? page.evaluate(answer, given) : answer(given))));
}
if (browser) await browser.close();
