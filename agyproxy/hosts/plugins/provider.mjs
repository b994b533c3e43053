// The model provider `agyproxy` of pi and Oh My Pi.
import { Agent, optionOf, valuesOf } from "./agent.mjs";
import { command, signIn } from "./commands.mjs";
import { Conversation } from "./conversation.mjs";
import { Reply } from "./reply.mjs";
import { knownModels, learnContextSize, refreshModels } from "./state.mjs";
import { ToolServer } from "./tool-server.mjs";
import { PROVIDER, conversationKey } from "./transcript.mjs";

/** @import { Call, Context, Dialect, Json, LoginCallbacks, Model, Pi, StreamOptions } from "./types.js" */

const SHARED = Symbol.for("agyproxy.provider");

/** What outlasts a session of the host, which loads the plugin again for each one. */
export class Provider {
  /**
   * The host's session that the user sees.
   * @type {Context | undefined}
   */
  context;
  /**
   * The conversation that the user last had a reply from.
   * @type {Conversation | undefined}
   */
  current;
  /** Tell the host of the models again. */
  publish = () => {};
  /** @type {Promise<void> | undefined} */
  refreshing;
  /** @type {Map<string, Conversation>} */
  #conversations = new Map();
  /**
   * The replies that are under way, each with what aborts it.
   * @type {Map<Promise<unknown>, AbortSignal | undefined>}
   */
  #answers = new Map();
  /** @type {Agent | undefined} */
  #agent;
  /** @type {ToolServer | undefined} */
  #server;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** Started on first use, and again if it has died. */
  get agent() {
    if (!this.#agent || this.#agent.failure) {
      this.#agent = new Agent(this.name);
      this.#conversations.clear();
      this.current = undefined;
    }
    return this.#agent;
  }

  /** End the agent. The next prompt starts another, and resumes its session. */
  restart() {
    this.#agent?.close();
    this.#agent = this.current = undefined;
  }

  /** @param {Call} call @param {Reply} reply */
  async answer(call, reply) {
    // Oh My Pi goes on at once after an abort. Its next call must not pass for a side question
    // just because the agent has yet to answer the cancel.
    const aborted = [...this.#answers].filter(([, signal]) => signal?.aborted);
    if (aborted.length) await Promise.allSettled(aborted.map(([answer]) => answer));
    const answer = this.#answer(call, reply);
    this.#answers.set(answer, call.options.signal);
    return answer.finally(() => this.#answers.delete(answer));
  }

  /** @param {Call} call @param {Reply} reply */
  async #answer(call, reply) {
    const host = {
      agent: this.agent,
      server: (this.#server ??= new ToolServer()),
      ui: () => (this.context?.hasUI ? this.context.ui : undefined),
      cwd: () => this.context?.cwd ?? process.cwd(),
    };
    let key = conversationKey(call);
    // A summary or a side question must not become part of the conversation that it is about.
    const aside = call.options.cacheRetention === "none" || this.#conversations.get(key)?.replying;
    if (aside) key = `aside-${reply.message.timestamp}`;
    const conversation =
      this.#conversations.get(key) ?? new Conversation(host, aside ? undefined : key);
    this.#conversations.set(key, conversation);
    // The host can compact between a tool call and its result, which leaves the old turn waiting.
    if (!aside) await this.abandon(call.messages, conversation);
    conversation.replying = true;
    try {
      return await conversation.answer(call, reply);
    } finally {
      conversation.replying = false;
      this.#learn(conversation, call.model);
      if (aside) {
        this.#conversations.delete(key);
        conversation.close("delete");
      } else if (call.tools.length || !this.current) this.current = conversation;
      const idle = [...this.#conversations.values()].every((each) => each.idle);
      if (idle && host.agent.shouldRestart) this.restart();
    }
  }

  /**
   * Stop the turns that wait for one of these results.
   * @param {Json[]} messages
   * @param {Conversation} [except]
   */
  async abandon(messages, except) {
    for (const each of this.#conversations.values()) {
      if (each !== except && messages.some((message) => each.awaits(message))) await each.stop();
    }
  }

  /**
   * Keep the list of models true to what a session shows.
   * @param {Conversation} conversation
   * @param {Model} model
   */
  #learn({ session, usage }, model) {
    if (usage.size && learnContextSize(model.id, usage.size)) this.publish();
    const option = session && optionOf(session, "model");
    if (!option) return;
    const known = knownModels()
      .slice(0, -1)
      .map(({ id }) => id);
    if (known.sort().join() === valuesOf(option).sort().join()) return;
    // A failure leaves the old list, and `/agyproxy models` shows its reason.
    this.refreshing ??= refreshModels()
      .then(() => this.publish())
      .catch(() => {});
  }
}

/** @param {Pi} pi @param {Dialect} dialect */
export function register(pi, dialect) {
  const shared = /** @type {Record<symbol, Provider>} */ (globalThis);
  const provider = (shared[SHARED] ??= new Provider(dialect.name));

  /** @param {Model} model @param {Json} context @param {StreamOptions} options */
  function streamSimple(model, context, options = {}) {
    const reply = new Reply(dialect, model);
    const messages = context.messages.filter((/** @type {Json} */ each) => each.role !== "system");
    const call = {
      model,
      options,
      messages,
      system: dialect.systemOf(context),
      tools: dialect.toolsOf(context),
    };
    provider.answer(call, reply).then(
      (reason) => reply.end(reason),
      (error) =>
        reply.end(options.signal?.aborted ? "aborted" : "error", `${error?.message ?? error}`),
    );
    return reply.stream;
  }

  // The hosts insist on an address and a key. Google's program keeps the real sign-in.
  const unused = { access: "unused", refresh: "unused", expires: Number.MAX_SAFE_INTEGER };
  const publish = () =>
    pi.registerProvider(PROVIDER, {
      name: "Antigravity (agyproxy)",
      api: "agyproxy-acp",
      baseUrl: "https://agyproxy.invalid/",
      apiKey: "unused",
      streamSimple,
      models: knownModels().map(({ id, name, levels, context }) => ({
        id,
        name,
        reasoning: levels.length > 0,
        ...(levels.length ? dialect.thinking(levels) : {}),
        input: ["text", "image"],
        cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
        contextWindow: context,
        maxTokens: 65_536,
      })),
      oauth: {
        name: "Antigravity (agyproxy)",
        login: (/** @type {LoginCallbacks} */ callbacks) =>
          signIn(provider, callbacks).then(() => unused),
        refreshToken: async () => unused,
        getApiKey: () => "unused",
      },
    });
  publish();
  pi.registerCommand("agyproxy", command(provider));

  pi.on("session_start", (_, context) => {
    // A subagent's session comes and goes within the user's.
    if (!provider.context) Object.assign(provider, { context, publish, current: undefined });
  });
  // Some tools end the host's run, which then never brings their result.
  pi.on("agent_end", ({ messages }) => provider.abandon(messages));
  pi.on("session_shutdown", async () => {
    if (provider.publish !== publish) return;
    Object.assign(provider, { context: undefined, publish: () => {} });
    await provider.refreshing;
  });
}
