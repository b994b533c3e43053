// The OpenClaw back end `agyproxy/MODEL`. Antigravity runs the turn, under OpenClaw's policy.
import { readFileSync } from "node:fs";
import { Agent, NOT_FOUND, Queue, RpcError, choiceOf, isQuestion, readSettings } from "./agent.mjs";

/** @import { Json, Permission, Run, TurnEvent } from "./types.js" */

const ID = "agyproxy";
const SERVER = "openclaw";
const HISTORY_LOST =
  "(Antigravity's session is gone, so this reply starts without the history.)\n\n";
const IDLE_MS = 15 * 60_000;
/**
 * OpenClaw's name for each kind of tool. Its policy and hooks go by those.
 * @type {Record<string, string>}
 */
const TOOLS = {
  execute: "exec",
  edit: "write",
  read: "read",
  search: "web_search",
  fetch: "web_fetch",
};
/** These differ for each run, and hold its secrets. The agent gets what it needs with the session. */
const PER_RUN = /^(GEMINI_CLI_SYSTEM_SETTINGS_PATH$|OPENCLAW_MCP_)/;

/**
 * Warm agents, by their environment.
 * @type {Map<string, { agent: Agent, runs: number, timer?: NodeJS.Timeout }>}
 */
const agents = new Map();

/**
 * An agent for one run, and the function that gives it back.
 * @param {Run} run
 */
function borrowAgent(run) {
  const variables = Object.entries(run.env).filter(([name]) => !PER_RUN.test(name));
  const key = JSON.stringify(variables.sort());
  const known = agents.get(key);
  const warm =
    known && !known.agent.failure
      ? known
      : { agent: new Agent(SERVER, Object.fromEntries(variables)), runs: 0 };
  agents.set(key, warm);
  clearTimeout(warm.timer);
  warm.runs++;
  const retire = () => {
    if (agents.get(key) === warm) agents.delete(key);
    warm.agent.close();
  };
  const giveBack = () => {
    if (--warm.runs > 0) return;
    if (warm.agent.shouldRestart) retire();
    else warm.timer = setTimeout(retire, IDLE_MS).unref();
  };
  return { agent: warm.agent, giveBack };
}

/**
 * The run's session, from the settings file that OpenClaw writes for Gemini's CLI.
 * @param {Run} run
 */
function sessionParams({ cwd, env, systemPrompt, toolAvailability: cap }) {
  if (cap?.native.length) throw new Error("agyproxy can cap a run to OpenClaw's own tools only.");
  const file = env.GEMINI_CLI_SYSTEM_SETTINGS_PATH;
  const settings = file ? JSON.parse(readFileSync(file, "utf8")) : {};
  const pairs = (object = {}) => Object.entries(object).map(([name, value]) => ({ name, value }));
  const mcpServers = Object.entries(/** @type {Record<string, Json>} */ (settings.mcpServers ?? {}))
    // ACP can't say "only these tools of that server", so a filtered server is left out.
    .filter(([, server]) => !server.includeTools && !server.excludeTools)
    .map(([name, { url, headers, command, args = [], env }]) =>
      url
        ? { name, type: "http", url, headers: pairs(headers) }
        : { name, command, args, env: pairs(env) },
    );
  const without = settings.tools?.exclude?.includes("google_web_search") ? ["search_web"] : [];
  const runTools = cap?.openClaw.map((tool) => `${SERVER}/${tool}`);
  return {
    cwd,
    mcpServers,
    _meta: { systemPrompt, agyproxy: { host: { server: SERVER, without }, runTools } },
  };
}

/** @param {Agent} agent @param {Run} run */
async function openSession(agent, run) {
  const params = sessionParams(run);
  const session = await agent
    .open(run.useResume ? run.sessionId : undefined, params)
    .catch((error) => {
      // After an error, OpenClaw would ask for the same deleted session with every message.
      if (error instanceof RpcError && error.code === NOT_FOUND)
        return agent.open(undefined, params);
      throw error;
    });
  if (run.toolAvailability && !session.meta?.agyproxy?.allowedTools) {
    agent.release(session.id, "close");
    throw new Error("This run's tool cap can't be enforced. Run `agyproxy fixes add tool-policy`.");
  }
  return session;
}

/** @param {Permission["toolCall"]} call */
const nameOf = ({ kind = "", title, _meta }) =>
  _meta?.mcp ? `mcp__${_meta.mcp.server}__${_meta.mcp.tool}` : (TOOLS[kind] ?? title ?? "unknown");

/** @param {Permission["toolCall"]} call */
function inputOf({ kind, title, rawInput, locations }) {
  if (kind === "execute")
    return { command: rawInput?.CommandLine ?? rawInput?.command_line ?? title };
  return { ...rawInput, ...(locations?.[0] && { path: locations[0].path }) };
}

/** @param {Run} run @param {Permission} request */
async function decide(run, request) {
  const { toolCall, options } = request;
  const { toolCallId, title, rawInput } = toolCall;
  if (isQuestion(request)) {
    const choices = options.map(({ name }) => ({ label: name }));
    const questions = [{ id: "answer", header: "Antigravity", question: title, options: choices }];
    const { answers } = await run.requestUserInput({
      toolName: "ask_question",
      toolCallId,
      questions,
    });
    return options.find(({ name }) => name === answers?.answer?.[0]);
  }
  const toolInput = inputOf(toolCall);
  const asked = JSON.stringify(toolInput);
  const answer = await run.requestToolPermission({
    toolName: nameOf(toolCall),
    toolInput,
    toolCallId,
    cwd: rawInput?.Cwd,
  });
  // ACP can't change a call's input, so approving another input refuses this one.
  const allowed = answer.behavior === "allow" && JSON.stringify(answer.updatedInput) === asked;
  return choiceOf(request, allowed ? "allow_once" : "reject_once");
}

/**
 * OpenClaw's records for one update.
 * @param {Json} update
 */
function* recordsOf(update) {
  const { sessionUpdate: type, toolCallId, status, content } = update;
  if (type === "agent_message_chunk") yield { kind: "text", text: content.text ?? "" };
  if (type === "agent_thought_chunk") yield { kind: "thinking", text: content.text ?? "" };
  if (type === "tool_call")
    yield { kind: "toolStart", toolCallId, name: nameOf(update), args: inputOf(update) };
  if (toolCallId && (status === "completed" || status === "failed")) {
    yield {
      kind: "toolResult",
      toolCallId,
      isError: status === "failed",
      result: update.rawOutput,
    };
  }
}

/**
 * The ends of the turns that are running or being cancelled, by session.
 * @type {Map<string | undefined, Promise<void>>}
 */
const turns = new Map();

/**
 * @param {Run} run
 * @param {string | undefined} level
 * @returns {AsyncGenerator<Json, void, void>}
 */
async function* execute(run, level) {
  const { agent, giveBack } = borrowAgent(run);
  /** @type {Queue<TurnEvent>} */
  const events = new Queue();
  try {
    // An aborted run returns at once. Its session must not be opened again until its turn ends.
    await turns.get(run.sessionId);
    const session = await openSession(agent, run);
    const sessionId = session.id;
    agent.listeners.set(sessionId, {
      update: (update) => events.put({ update }),
      permission: (request) => decide(run, request),
    });
    yield { kind: "sessionId", sessionId };
    if (run.useResume && sessionId !== run.sessionId) yield { kind: "text", text: HISTORY_LOST };
    await agent.choose(session, run.modelId, level);
    run.abortSignal?.throwIfAborted();

    const { prependContext, appendContext } = run.promptContext ?? {};
    const text = [prependContext, run.prompt, appendContext].filter(Boolean).join("\n\n");
    const cancel = () => agent.cancel(sessionId);
    run.abortSignal?.addEventListener("abort", cancel);
    const turn = agent
      .request("session/prompt", { sessionId, prompt: [{ type: "text", text }] })
      .then(
        (result) => events.put({ result }),
        (error) => events.put({ error }),
      )
      .then(() => {
        run.abortSignal?.removeEventListener("abort", cancel);
        // The next run opens the session anew, with its own tools.
        return agent.release(sessionId, "close");
      })
      .then(() => void turns.delete(sessionId));
    turns.set(sessionId, turn);

    for (let total; ;) {
      const { update, result, error } = await events.take();
      if (error) throw error;
      if (result) {
        if (result.stopReason === "cancelled") throw new Error("The turn was cancelled.");
        if (result.stopReason === "refusal") throw new Error("The model refused to go on.");
        const {
          inputTokens: input,
          outputTokens: output,
          cachedReadTokens: cacheRead,
        } = result.usage ?? {};
        return yield {
          type: "result",
          kind: "result",
          sessionId,
          usage: { input, output, cacheRead, total },
        };
      }
      if (update.sessionUpdate === "usage_update") total = update.used;
      yield* recordsOf(update);
    }
  } catch (error) {
    yield {
      type: "result",
      kind: "result",
      is_error: true,
      errorText: /** @type {Error} */ (error).message,
    };
  } finally {
    giveBack();
  }
}

export default {
  id: ID,
  name: "Antigravity (agyproxy)",
  /** @param {{ registerCliBackend(backend: Json): void }} api */
  register(api) {
    api.registerCliBackend({
      id: ID,
      modelProvider: ID,
      bundleMcp: true,
      bundleMcpMode: "gemini-system-settings",
      nativeToolMode: "selectable",
      toolAvailabilityEnforcement: "prepare-execution",
      ownsNativeCompaction: true,
      autoSelectAuthProfile: false,
      config: {
        command: readSettings().command[0],
        args: [],
        resumeArgs: ["{sessionId}"],
        input: "stdin",
        output: "jsonl",
        resumeOutput: "jsonl",
        sessionMode: "existing",
        systemPromptWhen: "always",
        serialize: false,
        freshSessionRecovery: "invalidated-only",
      },
      /** @param {{ thinkingLevel?: string, toolAvailability?: Json }} prepared */
      prepareExecution: ({ thinkingLevel, toolAvailability }) => ({
        execute: (/** @type {Run} */ run) => execute(run, thinkingLevel),
        // `openSession` fails the run if agyproxy doesn't confirm the cap.
        ...(toolAvailability && { toolAvailabilityEnforced: true }),
      }),
      parseJsonlEvent: (/** @type {string} */ line) => JSON.parse(line),
    });
  },
};
