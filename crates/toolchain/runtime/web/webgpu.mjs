// Runs a plan on the browser's GPU.

/** @import { Call, Description, Engine, GpuPlan, Options } from "./plan.d.ts" */

const MOST_BLOCKS = 65535;

/** WebGPU copies only whole words. This kernel has the bindings of any other. */
const BYTE_COPY = `
struct Launch { first_block: i32, offset: u32, bytes: u32 }
@group(0) @binding(0) var<uniform> launch: Launch;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> destination: array<atomic<u32>>;
@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  let i = u32(launch.first_block) * 128 + id.x;
  if i >= launch.bytes { return; }
  let at = launch.offset + i;
  atomicAnd(&destination[at / 4], ~(255u << (at % 4 * 8)));
  atomicOr(&destination[at / 4], extractBits(source[i / 4], i % 4 * 8, 8) << (at % 4 * 8));
}`;

/** @type {(bytes: number) => number} */
const inWords = (bytes) => Math.ceil(bytes / 4) * 4;

/** @type {(description: Description, plan: GpuPlan, options: Options) => Promise<() => Promise<Engine>>} */
export async function prepareEngine(_, plan) {
  const remedy = "; a module that was built with --target wasm needs no GPU";
  if (!globalThis.navigator?.gpu) {
    throw new Error(`there is no WebGPU here: it takes a browser that has it, and a page from HTTPS or localhost${remedy}`);
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error(`WebGPU offers no GPU in this browser${remedy}`);
  const offered = /** @type {Record<string, number>} */ (/** @type {unknown} */ (adapter.limits));
  for (const [name, needed] of Object.entries(plan.limits)) {
    if (needed > offered[name]) throw new RangeError(`the model needs a ${name} of ${needed}, and this GPU's limit is ${offered[name]}`);
  }
  return async () => {
    const engine = new GpuEngine(await adapter.requestDevice({ requiredLimits: plan.limits }), adapter.info, plan);
    await engine.compile(plan).catch((error) => {
      engine.dispose();
      throw error;
    });
    return engine;
  };
}

/** @implements {Engine} */
class GpuEngine {
  threads = 0;
  #device;
  #buffers;
  #firstSetup;
  /** @type {Map<string, GPUComputePipeline>} */
  #pipelines = new Map();
  /** Each call's last launch. @type {WeakMap<Call, { key: string, groups: GPUBindGroup[] }>} */
  #bound = new WeakMap();
  /** @type {GPUCommandEncoder | undefined} */
  #encoder;
  /** @type {GPUComputePassEncoder | undefined} */
  #pass;
  /** @type {Promise<Error>} */
  #loss;
  /** @type {Error | undefined} */
  #lost;

  /** @param {GPUDevice} device @param {GPUAdapterInfo | undefined} info @param {GpuPlan} plan */
  constructor(device, info, plan) {
    const maker = [info?.vendor, info?.architecture].filter(Boolean).join(" ") || "a GPU";
    const isSoftware = info?.isFallbackAdapter || /swiftshader|llvmpipe|warp/i.test(maker);
    this.name = `WebGPU on ${maker}${isSoftware ? ", a software driver on the CPU" : ""}`;
    this.#device = device;
    this.#loss = device.lost.then((lost) => (this.#lost = new Error(`the GPU was lost (${lost.message || lost.reason}); create the model again`)));
    this.#watch();
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.#buffers = plan.buffers.map((size) => device.createBuffer({ size, usage }));
    this.#firstSetup = plan.firstSetup;
  }

  /** @param {GpuPlan} plan */
  async compile(plan) {
    const modules = [...plan.modules, BYTE_COPY].map((code) => this.#device.createShaderModule({ code }));
    const actions = plan.entries.flatMap((entry) => [...entry.prepare, ...entry.run]);
    const kernels = new Map(actions.flatMap((it) => (it.kind === "launch" ? [[`${it.call.module} ${it.call.kernel}`, it.call]] : [])));
    const wanted = [...kernels].map(([key, call]) => ({ key, module: modules[call.module], entryPoint: call.kernel }));
    if (actions.some((it) => it.kind === "copy")) wanted.push({ key: "copy", module: modules[plan.modules.length], entryPoint: "main" });
    const made = wanted.map(async ({ key, ...compute }) => {
      this.#pipelines.set(key, await this.#device.createComputePipelineAsync({ layout: "auto", compute }));
    });
    // The error of a module says more than that of its pipeline.
    await Promise.all(made).finally(() => this.finish());
  }

  #watch() {
    this.#device.pushErrorScope("validation");
    this.#device.pushErrorScope("out-of-memory");
  }

  #commands() {
    this.#pass?.end();
    this.#pass = undefined;
    return (this.#encoder ??= this.#device.createCommandEncoder());
  }

  #submit() {
    if (this.#encoder) this.#device.queue.submit([this.#commands().finish()]);
    this.#encoder = undefined;
  }

  /** @param {number} place @param {Uint8Array} bytes */
  write(place, bytes) {
    this.#submit();
    const [whole, rest] = [bytes.length - (bytes.length % 4), new Uint8Array(4)];
    rest.set(bytes.subarray(whole));
    this.#device.queue.writeBuffer(this.#buffers[place], 0, /** @type {ArrayBuffer} */ (bytes.buffer), bytes.byteOffset, whole);
    if (whole < bytes.length) this.#device.queue.writeBuffer(this.#buffers[place], whole, rest);
  }

  /** @param {number} place @param {number} bytes */
  async read(place, bytes) {
    const staging = this.#device.createBuffer({ size: inWords(bytes), usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    this.#commands().copyBufferToBuffer(this.#buffers[place], 0, staging, 0, inWords(bytes));
    this.#submit();
    try {
      await staging.mapAsync(GPUMapMode.READ);
      return staging.getMappedRange().slice(0, bytes);
    } catch (error) {
      await this.finish();
      // Only the loss of the device aborts a mapping here.
      throw error instanceof DOMException && error.name === "AbortError" ? await this.#loss : error;
    } finally {
      staging.destroy();
    }
  }

  /** @param {number} from @param {number} to @param {number} offset @param {number} bytes */
  copy(from, to, offset, bytes) {
    if (offset % 4 === 0 && bytes % 4 === 0) {
      this.#commands().copyBufferToBuffer(this.#buffers[from], 0, this.#buffers[to], offset, bytes);
      return;
    }
    const work = [Math.ceil(bytes / 128), 1, 1];
    this.#dispatch("copy", this.#bind("copy", [from, to], work, [offset, bytes]), work);
  }

  /** @param {Call} call @param {number[]} work @param {number[]} sizes */
  launch(call, work, sizes) {
    const [kernel, key] = [`${call.module} ${call.kernel}`, `${work} ${sizes}`];
    let bound = this.#bound.get(call);
    if (bound?.key !== key) this.#bound.set(call, (bound = { key, groups: this.#bind(kernel, call.places, work, sizes) }));
    this.#dispatch(kernel, bound.groups, work);
  }

  /**
   * One group for each dispatch that the grid takes.
   * @param {string} kernel @param {number[]} places @param {number[]} work @param {number[]} sizes
   */
  #bind(kernel, places, [blocks], sizes) {
    const layout = /** @type {GPUComputePipeline} */ (this.#pipelines.get(kernel)).getBindGroupLayout(0);
    return Array.from({ length: Math.ceil(blocks / MOST_BLOCKS) }, (_, piece) => {
      const uniform = this.#device.createBuffer({ size: 128, usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST });
      this.#device.queue.writeBuffer(uniform, 0, new Int32Array([piece * MOST_BLOCKS, ...sizes]));
      const buffers = [uniform, ...places.map((place) => this.#buffers[place])];
      return this.#device.createBindGroup({ layout, entries: buffers.map((buffer, binding) => ({ binding, resource: { buffer } })) });
    });
  }

  /** @param {string} kernel @param {GPUBindGroup[]} groups @param {number[]} work */
  #dispatch(kernel, groups, [x, y, z]) {
    const pass = (this.#pass ??= this.#commands().beginComputePass());
    pass.setPipeline(/** @type {GPUComputePipeline} */ (this.#pipelines.get(kernel)));
    groups.forEach((group, piece) => {
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(Math.min(MOST_BLOCKS, x - piece * MOST_BLOCKS), y, z);
    });
  }

  async finish() {
    this.#submit();
    const scopes = [this.#device.popErrorScope(), this.#device.popErrorScope()];
    this.#watch();
    const [lack, fault] = await Promise.all([...scopes, this.#device.queue.onSubmittedWorkDone()]);
    if (this.#lost) throw this.#lost;
    if (lack) throw new RangeError(`the GPU is out of memory: ${lack.message}`);
    if (fault) throw new Error(`WebGPU refused the model: ${fault.message}`);
  }

  afterPreparing() {
    for (const buffer of this.#buffers.splice(this.#firstSetup)) buffer.destroy();
  }

  dispose() {
    this.#device.destroy();
  }
}
