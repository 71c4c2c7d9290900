// Headless Chromium, on a folder that is served from this machine.

import { existsSync, readFile } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";

import { chromium } from "playwright-core";

const TYPES = { ".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm" };
const ISOLATION = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

// `/blank` is an empty page. Any address with `?isolated` is cross-origin isolated.
export async function openBrowser(folder) {
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://localhost");
    const headers = { "Content-Type": TYPES[extname(pathname) || ".html"] ?? "application/octet-stream" };
    if (searchParams.has("isolated")) Object.assign(headers, ISOLATION);
    if (pathname === "/blank") return response.writeHead(200, headers).end();
    readFile(join(folder, decodeURIComponent(pathname)), (error, data) => response.writeHead(error ? 404 : 200, headers).end(data));
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  const executablePath = process.env.PATH.split(delimiter).map((it) => join(it, "chromium")).find(existsSync);
  const args = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-gpu-watchdog", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args });
  return {
    async open(path, beforeScripts = () => {}) {
      const page = await browser.newPage({ viewport: { width: 640, height: 560 } });
      await page.addInitScript(beforeScripts);
      await page.goto(`http://127.0.0.1:${server.address().port}/${path}`);
      return page;
    },
    async close() {
      await browser.close();
      server.close();
    },
  };
}
