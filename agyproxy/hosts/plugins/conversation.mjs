// One conversation of pi or Oh My Pi, held in one session of the agent.
//
// The host calls the model once for each step, while the agent runs a whole turn. So a tool call
// ends the host's step and leaves the turn waiting, and the host's next call brings the result.
import { randomUUID } from "node:crypto";
import {
  AUTH_REQUIRED,
  NOT_FOUND,
  Queue,
  RpcError,
  choiceOf,
  isQuestion,
  readSettings,
} from "./agent.mjs";
import { recall, remember } from "./state.mjs";
import { SERVER } from "./tool-server.mjs";
import { blocksOf, markOf, promptOf, text, unseen } from "./transcript.mjs";

/** @import { Agent } from "./agent.mjs" */
/** @import { Reply } from "./reply.mjs" */
/** @import { ToolServer } from "./tool-server.mjs" */
/** @import { Progress } from "./transcript.mjs" */
/** @import { Call, Choice, Json, Message, Permission, Tool, ToolResult, TurnEvent, Ui } from "./types.js" */

const PREFER_HOST = `Where a tool of the MCP server "${SERVER}" does the job, use it rather than a built-in tool.`;
const CANCELLED = { isError: true, content: [text("The turn has ended.")] };
const DETAIL_SHOWN = 2000;

/** A prompt that the agent is working on, or whose last events the host has yet to get. */
class Turn {
  /** @type {Queue<TurnEvent>} */
  events = new Queue();
  /**
   * How to answer each call that the host is running.
   * @type {Map<string | undefined, (result: ToolResult) => void>}
   */
  calls = new Map();
  /** Aborted when the agent has answered, which also closes the turn's dialogs. */
  over = new AbortController();
  cancelled = false;

  /** @param {Promise<Json>} answer */
  constructor(answer) {
    this.ended = answer
      .then(
        (result) => this.events.put({ result }),
        (error) => this.events.put({ error }),
      )
      .then(() => {
        this.over.abort();
        for (const resolve of this.calls.values()) resolve(CANCELLED);
        this.calls.clear();
      });
  }
}

export class Conversation {
  /** @type {Tool[]} */
  tools = [];
  /** @type {{ id: string, options: Json[] } | undefined} */
  session;
  /**
   * The agent's last `usage_update`.
   * @type {Json}
   */
  usage = {};
  /** Whether the host is waiting for a reply. */
  replying = false;
  /** @type {Turn | undefined} */
  #turn;
  /** @type {Progress} */
  #progress = { sent: [] };
  /** What the session was opened with. */
  #setup = "";
  #host;
  #file;

  /**
   * @param {{ agent: Agent, server: ToolServer, ui(): Ui | undefined, cwd(): string }} host
   * @param {string | undefined} key Without one, nothing is kept for later.
   */
  constructor(host, key) {
    this.#host = host;
    this.#file = key && `conversations/${key}`;
  }

  get idle() {
    return !this.replying && (this.#turn?.over.signal.aborted ?? true);
  }

  /**
   * Fill in the host's next message, and return why it ends.
   * @param {Call} call
   * @param {Reply} reply
   */
  async answer(call, reply) {
    const { signal } = call.options;
    signal?.throwIfAborted();
    // Another process may have gone on with the conversation, so the file decides.
    const saved = this.#file && recall(this.#file);
    let news = saved && unseen(call.messages, saved);
    if (!news || JSON.stringify(saved) !== JSON.stringify(this.#progress)) await this.close();
    this.#progress = news ? saved : { sent: [] };
    news ??= call.messages;

    if (this.#deliver(call, news)) news = [];
    // A turn that ended while the host ran a tool has last words, or an error, to show first.
    else if (this.#turn?.cancelled || !this.#turn?.over.signal.aborted || !news.some(isResult))
      await this.stop();
    // The listener outlasts this reply, so that it hears of an abort during the tool.
    const cancel = () => this.#cancel();
    for (;;) {
      if (!this.#turn) await this.#prompt(call, news.splice(0));
      const turn = /** @type {Turn} */ (this.#turn);
      signal?.addEventListener("abort", cancel, { signal: turn.over.signal });
      if (signal?.aborted) cancel();
      const reason = await this.#stream(turn, reply);
      if (news.length && reason !== "toolUse") continue;
      this.#save({ reply: reply.message.timestamp, sent: [] });
      return reason;
    }
  }

  /**
   * The model calls a tool of the host.
   * @param {string} name
   * @param {Json} input
   * @returns {Promise<ToolResult>}
   */
  async call(name, input) {
    const turn = this.#turn;
    if (!turn || turn.cancelled || turn.over.signal.aborted) return CANCELLED;
    const id = randomUUID();
    turn.events.put({ call: { type: "toolCall", id, name, arguments: input } });
    return new Promise((resolve) => turn.calls.set(id, resolve));
  }

  /**
   * The answer to one of agyproxy's own slash commands.
   * @param {string} name
   */
  async command(name) {
    // Anything else would reach the model.
    if (!this.#host.agent.commands.has(name))
      throw new Error(`No fix offers /${name}. Run \`agyproxy fixes add\`.`);
    if (!this.idle) return "Antigravity is at work. Ask again when it has finished.";
    const params = { sessionId: this.session?.id, prompt: [text(`/${name}`)] };
    const turn = (this.#turn = new Turn(this.#host.agent.request("session/prompt", params)));
    for (let answer = ""; ;) {
      const { update, error } = await turn.events.take();
      if (!update && this.#turn === turn) this.#turn = undefined;
      if (error) throw error;
      if (!update) return answer.trim();
      if (update.sessionUpdate === "agent_message_chunk") answer += update.content.text;
    }
  }

  /** @param {Message} message */
  awaits({ toolCallId }) {
    return this.#turn?.calls.has(toolCallId) ?? false;
  }

  /** Cancel the turn, if there is one, and wait for its end. */
  async stop() {
    const turn = this.#turn;
    this.#cancel();
    await turn?.ended;
    if (this.#turn === turn) this.#turn = undefined;
  }

  /** @param {"close" | "delete"} how */
  async close(how = "close") {
    await this.stop();
    if (this.session) await this.#host.agent.release(this.session.id, how);
    this.#host.server.withdraw(this);
    [this.session, this.usage] = [undefined, {}];
  }

  #cancel() {
    const turn = this.#turn;
    if (!turn || turn.cancelled) return;
    turn.cancelled = true;
    if (this.session && !turn.over.signal.aborted) this.#host.agent.cancel(this.session.id);
  }

  /**
   * Give a tool's result to the waiting turn. Only a new prompt can carry the user's words or
   * other tools, so with those the result goes there instead.
   * @param {Call} call
   * @param {Message[]} news
   */
  #deliver(call, news) {
    const [result, ...notes] = news.toSorted((a, b) => +isResult(b) - +isResult(a));
    const turn = this.#turn;
    const resolve = result && turn?.calls.get(result.toolCallId);
    if (!resolve || turn?.cancelled || notes.some(({ role }) => role !== "developer")) return false;
    if (JSON.stringify(call.tools) !== JSON.stringify(this.tools)) return false;
    this.#save({ sent: news.map(markOf) });
    turn?.calls.delete(result.toolCallId);
    resolve({ isError: result.isError, content: [result, ...notes].flatMap(blocksOf) });
    return true;
  }

  /** @param {Call} call @param {Message[]} news */
  async #prompt(call, news) {
    const { agent } = this.#host;
    try {
      await this.#open(call);
    } catch (error) {
      if (!(error instanceof RpcError && error.code === NOT_FOUND)) throw error;
      // The session has been cleaned up. A new one gets the whole transcript.
      [this.#progress, news] = [{ sent: [] }, call.messages];
      await this.#open(call);
    }
    const session = /** @type {NonNullable<Conversation["session"]>} */ (this.session);
    await agent.choose(session, call.model.id, call.options.reasoning);
    call.options.signal?.throwIfAborted();
    const { sent } = this.#progress;
    this.#save({ sent: [...sent, ...news.map(markOf)] });
    const answer = agent.request("session/prompt", {
      sessionId: session.id,
      prompt: promptOf(news),
    });
    answer.catch((error) => error.code === AUTH_REQUIRED && this.#save({ sent })).catch(() => {});
    this.#turn = new Turn(answer);
  }

  /**
   * Open the session, and again whenever the tools or the system prompt change.
   * @param {Call} call
   */
  async #open({ tools, system, options }) {
    const { agent, server, ui } = this.#host;
    const withOwnTools = readSettings().antigravityTools && tools.length > 0;
    const builtIn = withOwnTools ? undefined : ui() && tools.length ? ["ask_question"] : [];
    const systemPrompt = withOwnTools ? `${system}\n\n${PREFER_HOST}` : system;
    const cwd = options.cwd ?? this.#host.cwd();
    const setup = JSON.stringify([tools, systemPrompt, builtIn, cwd]);
    if (this.session && setup === this.#setup) return;
    this.tools = tools;
    const host = { server: SERVER, tools: tools.map(({ name }) => name), builtIn };
    const mcpServers = tools.length ? [await server.offer(this)] : [];
    const params = { cwd, mcpServers, _meta: { systemPrompt, agyproxy: { host } } };
    const session = await agent.open(this.#progress.session, params);
    [this.session, this.#setup, this.#progress.session] = [session, setup, session.id];
    agent.listeners.set(session.id, {
      update: (update) => {
        if (update.sessionUpdate === "usage_update") this.usage = update;
        else if (update.sessionUpdate === "config_option_update")
          session.options = update.configOptions;
        else if (update.sessionUpdate === "notice") ui()?.notify(noticeOf(update), update.severity);
        else this.#turn?.events.put({ update });
      },
      permission: (request) => this.#ask(request),
    });
  }

  /**
   * Pass events on, up to a call of a host's tool or the turn's end.
   * @param {Turn} turn
   * @param {Reply} reply
   */
  async #stream(turn, reply) {
    for (;;) {
      const { update, call, result, error } = await turn.events.take();
      if (update) {
        show(update, reply);
        continue;
      }
      reply.occupy(this.usage.used ?? 0);
      if (call) {
        if (turn.cancelled || !turn.calls.has(call.id)) continue;
        reply.call(call);
        return "toolUse";
      }
      this.#turn = undefined;
      reply.pause();
      if (error) throw error;
      const [before, cost] = [this.#progress.cost ?? 0, this.usage.cost?.amount];
      reply.count(result.usage ?? {}, Math.max(0, (cost ?? 0) - before));
      this.#save({ cost: cost ?? before });
      if (result.stopReason === "cancelled") throw new Error("The turn was cancelled.");
      if (result.stopReason === "refusal") throw new Error("The model refused to go on.");
      return result.stopReason === "end_turn" ? "stop" : "length";
    }
  }

  /**
   * A question, or the approval of a built-in tool. Without a screen, nobody can approve.
   * @param {Permission} request
   */
  async #ask(request) {
    const { toolCall, options } = request;
    const signal = this.#turn?.over.signal;
    // The first is what Enter picks, so it must not be the lasting one.
    const lasting = (/** @type {Choice} */ { kind }) => +(kind === "allow_always");
    const names = options.toSorted((a, b) => lasting(a) - lasting(b)).map(({ name }) => name);
    const title = isQuestion(request)
      ? `${toolCall.title}`
      : `Antigravity asks: ${detailOf(toolCall)}`;
    const chosen = await this.#host.ui()?.select(title, names, { signal });
    return options.find(({ name }) => name === chosen) ?? choiceOf(request, "reject_once");
  }

  /** @param {Partial<Progress>} change */
  #save(change) {
    Object.assign(this.#progress, change);
    if (this.#file) remember(this.#file, this.#progress);
  }
}

/** @param {Message} message */
const isResult = ({ role }) => role === "toolResult";

/** @param {Json} notice */
const noticeOf = ({ title, description }) => [title, description].filter(Boolean).join("\n");

/**
 * What the user approves: the title and, unless that is the command, the input.
 * @param {Permission["toolCall"]} call
 */
function detailOf({ title, kind, rawInput }) {
  const input = kind === "execute" ? "" : (JSON.stringify(rawInput, null, 2) ?? "");
  const more =
    input.length > DETAIL_SHOWN ? `\n… and ${input.length - DETAIL_SHOWN} more characters` : "";
  return `${title}\n${input.slice(0, DETAIL_SHOWN)}${more}`.trim();
}

/** @param {Json} update @param {Reply} reply */
function show({ sessionUpdate, content, kind, title }, reply) {
  if (sessionUpdate === "agent_message_chunk") reply.write("text", content.text ?? "");
  else if (sessionUpdate === "agent_thought_chunk") reply.write("thinking", content.text ?? "");
  // The host would run a tool call itself, so a built-in tool shows as a thought.
  else if (sessionUpdate === "tool_call" && kind && kind !== "other")
    reply.write("thinking", `\n${title}\n`);
}
