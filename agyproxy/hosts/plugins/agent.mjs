// The editor's end of ACP, as far as a plugin needs it. Every repair happens in agyproxy.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";

/** @import { Json, Permission, Listener, Settings } from "./types.js" */

export const AUTH_REQUIRED = -32000;
export const NOT_FOUND = -32002;
const LOG_KEPT = 2000;
const MAX_SESSIONS = 8;

/**
 * What `agyproxy setup` wrote beside this file.
 * @returns {Settings}
 */
export function readSettings() {
  const text = readFileSync(new URL("./settings.json", import.meta.url), "utf8");
  return JSON.parse(text.replace(/^\uFEFF/, ""));
}

/**
 * Start `agyproxy ARGS`.
 * @param {string[]} args
 */
export function launch(args, environment = process.env) {
  const { command, env } = readSettings();
  const options = { env: { ...environment, ...env }, windowsHide: true };
  const child = spawn(command[0], [...command.slice(1), ...args], options);
  // A write to a process that has ended fails. Its end is reported instead.
  child.stdin.on("error", () => {});
  child.stdout.setEncoding("utf8");
  child.stderr.setEncoding("utf8");
  return child;
}

/**
 * What a command prints.
 * @param {ReturnType<launch>} child
 * @returns {Promise<string>}
 */
export function outputOf(child) {
  let output = "";
  let log = "";
  child.stdout.on("data", (text) => (output += text));
  child.stderr.on("data", (text) => (log = (log + text).slice(-LOG_KEPT)));
  return new Promise((resolve, reject) => {
    child.on("error", reject);
    child.on("close", (status) =>
      status === 0 ? resolve(output.trim()) : reject(new Error((log || output).trim())),
    );
  });
}

export class RpcError extends Error {
  /** @param {{ code: number, message: string, data?: Json }} error */
  constructor({ code, message, data }) {
    const remedy = code === AUTH_REQUIRED && "Sign in with `agyproxy login`.";
    super([...new Set([message, data?.details, remedy])].filter(Boolean).join("\n"));
    this.code = code;
  }
}

/** One agyproxy process. It ends when the host does, since its stdin closes. */
export class Agent {
  /**
   * Who hears of each session.
   * @type {Map<string, Listener>}
   */
  listeners = new Map();
  /**
   * The names of the slash commands that it has listed.
   * @type {Set<string>}
   */
  commands = new Set();
  /**
   * Set once the process has ended.
   * @type {Error | undefined}
   */
  failure;
  /** @type {Map<number, PromiseWithResolvers<Json>>} */
  #waiting = new Map();
  /** Sessions that are open in the agent. @type {Set<string>} */
  #sessions = new Set();
  #lastId = 0;
  #child;

  /** @param {string} name The host's name, which agyproxy gets as the editor's. */
  constructor(name, environment = process.env) {
    const child = (this.#child = launch(["host"], environment));
    let log = "";
    child.stderr.on("data", (text) => (log = (log + text).slice(-LOG_KEPT)));
    child.on("error", ({ message }) =>
      this.#end(`did not start (${message}). Run its setup again.`),
    );
    child.on("close", (status, signal) => this.#end(`ended with ${status ?? signal}.\n${log}`));
    // Not readline, which also splits at U+2028.
    let rest = "";
    child.stdout.on("data", (text) => {
      const lines = text.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) this.#receive(JSON.parse(line));
    });
    this.initialized = this.#ask("initialize", {
      protocolVersion: 1,
      clientInfo: { name, version: "1" },
      clientCapabilities: { session: { notices: {} } },
    });
  }

  /** @param {string} method @param {Json} params */
  async request(method, params) {
    await this.initialized;
    return this.#ask(method, params);
  }

  /**
   * Open a new session, or the given one again.
   * @param {string | undefined} id
   * @param {Json} params
   */
  async open(id, params) {
    const { agentCapabilities } = await this.initialized;
    const again = agentCapabilities?.sessionCapabilities?.resume ? "resume" : "load";
    // A load replays the conversation, which the host already has.
    if (id) this.listeners.delete(id);
    const opened = await this.#ask(`session/${id ? again : "new"}`, { ...params, sessionId: id });
    this.#sessions.add(id ?? opened.sessionId);
    return { id: id ?? opened.sessionId, options: opened.configOptions ?? [], meta: opened._meta };
  }

  /**
   * Choose the model and, if it has that one, the thinking level.
   * @param {{ id: string, options: Json[] }} session
   * @param {string} model `default` leaves the choice to agyproxy.
   * @param {string | undefined} level
   */
  async choose(session, model, level) {
    /** @param {Json} option @param {string | undefined} value */
    const set = async (option, value) => {
      if (option.currentValue === value) return;
      const params = { sessionId: session.id, configId: option.id, value };
      session.options = (await this.request("session/set_config_option", params)).configOptions;
    };
    if (model !== "default") await set(optionOf(session, "model") ?? { id: "model" }, model);
    const levels = optionOf(session, "thought_level");
    if (levels && valuesOf(levels).includes(level)) await set(levels, level);
  }

  /** @param {string} sessionId */
  cancel(sessionId) {
    this.#send({ method: "session/cancel", params: { sessionId } });
  }

  /**
   * Free what a session holds, if the agent can.
   * @param {string} sessionId
   * @param {"close" | "delete"} how
   */
  async release(sessionId, how) {
    this.listeners.delete(sessionId);
    await this.request(`session/${how}`, { sessionId }).then(
      () => this.#sessions.delete(sessionId),
      () => {},
    );
  }

  /** Each session holds a process of Google's engine, and the kernel can't close one. */
  get shouldRestart() {
    return this.#sessions.size > MAX_SESSIONS;
  }

  close() {
    this.#child.stdin.end();
  }

  /** @param {Json} frame */
  #send(frame) {
    this.#child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...frame })}\n`);
  }

  /** @param {string} method @param {Json} params @returns {Promise<Json>} */
  async #ask(method, params) {
    if (this.failure) throw this.failure;
    const id = ++this.#lastId;
    const answer = Promise.withResolvers();
    this.#waiting.set(id, answer);
    this.#send({ id, method, params });
    this.#keepHostAlive("ref");
    try {
      return await answer.promise;
    } finally {
      this.#waiting.delete(id);
      if (!this.#waiting.size) this.#keepHostAlive("unref");
    }
  }

  /**
   * An idle agent must not keep the host from exiting.
   * @param {"ref" | "unref"} how
   */
  #keepHostAlive(how) {
    /** @type {Json[]} */
    const handles = [this.#child, ...this.#child.stdio];
    for (const handle of handles) handle[how]?.();
  }

  /** @param {Json} frame */
  async #receive({ id, method, params, result, error }) {
    const listener = this.listeners.get(params?.sessionId);
    if (!method) {
      if (error) this.#waiting.get(id)?.reject(new RpcError(error));
      else this.#waiting.get(id)?.resolve(result);
    } else if (method === "session/update") {
      for (const { name } of params.update.availableCommands ?? []) this.commands.add(name);
      listener?.update(params.update);
    } else if (method === "session/request_permission") {
      // The host puts a call of its own tool through its own approval.
      const choice = params._meta?.agyproxy?.hostTool
        ? choiceOf(params, "allow_once")
        : await listener?.permission(params).catch(() => undefined);
      const optionId = choice?.optionId;
      const outcome = optionId ? { outcome: "selected", optionId } : { outcome: "cancelled" };
      this.#send({ id, result: { outcome } });
    } else if (id !== undefined) {
      this.#send({ id, error: { code: -32601, message: "Method not found" } });
    }
  }

  /** @param {string} how */
  #end(how) {
    this.failure ??= new Error(`agyproxy ${how}`.trim());
    for (const { reject } of this.#waiting.values()) reject(this.failure);
  }
}

/** @template Item */
export class Queue {
  /** @type {Item[]} */
  #items = [];
  #wake = () => {};

  /** @param {Item} item */
  put(item) {
    this.#items.push(item);
    this.#wake();
  }

  async take() {
    while (!this.#items.length) await new Promise((wake) => (this.#wake = () => wake(undefined)));
    return /** @type {Item} */ (this.#items.shift());
  }
}

/** @param {{ options: Json[] }} session @param {string} category */
export const optionOf = ({ options }, category) =>
  options.find((each) => each.category === category);

/** @param {Json} option @returns {unknown[]} */
export const valuesOf = (option) =>
  option.options
    .flatMap((/** @type {Json} */ each) => each.options ?? each)
    .map((/** @type {Json} */ each) => each.value);

/** @param {Permission} request @param {string} kind */
export const choiceOf = ({ options }, kind) => options.find((each) => each.kind === kind);

/**
 * Antigravity puts its questions as permission requests.
 * @param {Permission} request
 */
export const isQuestion = ({ toolCall }) => toolCall.toolCallId.startsWith("interaction_");
