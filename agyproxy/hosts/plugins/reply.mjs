// One assistant message of pi or Oh My Pi, with the events that stream it.
import { PROVIDER } from "./transcript.mjs";

/** @import { Dialect, Json, Model, ToolCall } from "./types.js" */

const NOTHING = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
let lastTimestamp = 0;

export class Reply {
  /**
   * The text or thought that is being written.
   * @type {Json}
   */
  #open;

  /** @param {Dialect} dialect @param {Model} model */
  constructor(dialect, model) {
    this.dialect = dialect;
    this.model = model;
    this.stream = dialect.newStream();
    // A reply is known by its timestamp, so no two may share one.
    lastTimestamp = Math.max(Date.now(), lastTimestamp + 1);
    /** @type {Json} */
    this.message = {
      role: "assistant",
      content: [],
      api: model.api,
      provider: PROVIDER,
      model: model.id,
      stopReason: "stop",
      timestamp: lastTimestamp,
      usage: { ...NOTHING, totalTokens: 0, cost: { ...NOTHING, total: 0 } },
    };
    this.stream.push({ type: "start", partial: this.message });
  }

  /** @param {"text" | "thinking"} type @param {string} delta */
  write(type, delta) {
    if (this.#open?.type !== type) this.#begin({ type, [type]: "" });
    this.#open[type] += delta;
    this.#push(`${type}_delta`, { delta });
  }

  /** Start a new paragraph with the next text. */
  pause() {
    if (this.#open) this.#push(`${this.#open.type}_end`, { content: this.#open[this.#open.type] });
    this.#open = undefined;
  }

  /** @param {ToolCall} toolCall */
  call(toolCall) {
    this.pause();
    this.message.content.push(toolCall);
    this.#push("toolcall_start");
    this.#push("toolcall_end", { toolCall });
  }

  /**
   * Hosts compact by this figure: how full the context is.
   * @param {number} used
   */
  occupy(used) {
    this.message.usage.totalTokens = this.message.usage.contextTokens = used;
  }

  /**
   * Count a turn, which is the sum of all its model calls.
   * @param {Json} tokens ACP's `usage`.
   * @param {number} cost By agyproxy's prices. Prices that the host has for the model go first.
   */
  count({ inputTokens = 0, outputTokens = 0, cachedReadTokens = 0, cachedWriteTokens = 0 }, cost) {
    const { usage } = this.message;
    const counts = {
      input: inputTokens,
      output: outputTokens,
      cacheRead: cachedReadTokens,
      cacheWrite: cachedWriteTokens,
    };
    let priced = 0;
    for (const [kind, count] of Object.entries(counts)) {
      const price = (count * this.model.cost[kind]) / 1e6;
      usage[kind] += count;
      usage.cost[kind] += price;
      priced += price;
    }
    usage.cost.total += priced || cost;
    // Hosts take more input than the context holds for an overflow, and would compact at once.
    const input = usage.input + usage.cacheRead;
    if (input + usage.cacheWrite > this.model.contextWindow) {
      const share = Math.max(0, 1 - usage.totalTokens / input);
      const earlier = {
        input: Math.ceil(usage.input * share),
        cacheRead: Math.ceil(usage.cacheRead * share),
      };
      usage.input -= earlier.input;
      usage.cacheRead -= earlier.cacheRead;
      this.dialect.addUsage(this.message, earlier);
    }
  }

  /** @param {string} reason @param {string} [errorMessage] */
  end(reason, errorMessage) {
    this.pause();
    const message = Object.assign(this.message, { stopReason: reason, errorMessage });
    const failed = errorMessage !== undefined;
    this.stream.push(
      failed ? { type: "error", reason, error: message } : { type: "done", reason, message },
    );
    this.stream.end();
  }

  /** @param {Json} block */
  #begin(block) {
    this.pause();
    this.message.content.push((this.#open = block));
    this.#push(`${block.type}_start`);
  }

  /** @param {string} type @param {Json} [more] */
  #push(type, more) {
    const contentIndex = this.message.content.length - 1;
    this.stream.push({ type, contentIndex, ...more, partial: this.message });
  }
}
