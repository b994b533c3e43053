// `/agyproxy` and `/login`. agyproxy's own commands do the work.
import { launch, outputOf } from "./agent.mjs";
import { knownModels, refreshModels } from "./state.mjs";

/** @import { Provider } from "./provider.mjs" */
/** @import { Context, LoginCallbacks } from "./types.js" */
/** @typedef {(provider: Provider, context: Context, words: string[]) => Promise<string>} Action */

/** @type {Record<string, [string, Action]>} */
const ACTIONS = {
  status: ["Channel, versions, model and fixes", (provider) => askAgent(provider, "status")],
  quota: ["What is left, and when it resets", () => outputOf(launch(["quota"]))],
  tools: ["Which tools the model is offered", (provider) => askAgent(provider, "tools")],
  models: ["Fetch the account's models again", listModels],
  clean: ["Delete sessions unused for 30 days, or: clean DAYS", clean],
};

/** @param {Provider} provider */
export const command = (provider) => ({
  description: `Antigravity: ${Object.keys(ACTIONS).join(", ")}`,

  /** @param {string} prefix */
  getArgumentCompletions: (prefix) =>
    Object.entries(ACTIONS)
      .filter(([name]) => name.startsWith(prefix) && name !== prefix)
      .map(([name, [description]]) => ({ value: name, label: name, description })),

  /** @param {string} line @param {Context} context */
  async handler(line, context) {
    const [name, ...words] = (line.trim() || "status").split(/\s+/);
    try {
      if (!Object.hasOwn(ACTIONS, name))
        throw new Error(`Use /agyproxy ${Object.keys(ACTIONS).join(" | ")}.`);
      context.ui.notify(await ACTIONS[name][1](provider, context, words), "info");
    } catch (error) {
      context.ui.notify(/** @type {Error} */ (error).message, "error");
    }
  },
});

/**
 * Send a command that agyproxy answers without the model.
 * @param {Provider} provider
 * @param {string} name
 */
async function askAgent({ current }, name) {
  if (!current?.session) return "Antigravity starts with this conversation's next message.";
  return current.command(name);
}

/** @param {Provider} provider */
async function listModels(provider) {
  await refreshModels();
  provider.publish();
  const rows = knownModels().map(({ id, levels }) => `agyproxy/${id}  ${levels.join(", ")}`.trim());
  return rows.join("\n");
}

/** @type {Action} */
async function clean(_, { ui }, [days = "30"]) {
  const args = ["sessions", "clean", `--older-than=${days}`];
  const plan = await outputOf(launch([...args, "--dry-run"]));
  const agreed = await ui.confirm("Delete these sessions for good?", plan);
  return agreed ? outputOf(launch([...args, "--yes"])) : "Nothing was deleted.";
}

/**
 * Run `agyproxy login` in the host's dialog.
 * @param {Provider} provider
 * @param {LoginCallbacks} callbacks
 */
export async function signIn(provider, { onAuth, onManualCodeInput, onProgress, signal }) {
  const child = launch(["login", "--no-browser"]);
  const over = new AbortController();
  signal?.addEventListener("abort", () => child.kill(), { signal: over.signal });
  const askForAddress = () =>
    onManualCodeInput?.(over.signal).then(
      (address) => child.stdin.write(`${address}\n`),
      () => {},
    );
  let printed = "";
  child.stdout.on("data", function findLink(text) {
    const url = /^https:\/\/\S+(?=\s)/m.exec((printed += text))?.[0];
    if (!url) return;
    child.stdout.off("data", findLink);
    onAuth({
      url,
      instructions: "If the browser ends at a page that it can't reach, paste its address.",
    });
    askForAddress();
    // agyproxy says why it can't use an address, and waits for another.
    child.stderr.on("data", (reason) => {
      onProgress?.(reason.trim());
      askForAddress();
    });
  });
  await outputOf(child).finally(() => over.abort());
  // A running agent doesn't notice a new sign-in.
  provider.restart();
  await listModels(provider);
}
