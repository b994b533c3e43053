// The parts of ACP and of the hosts' APIs that the plugins use. No host is a dependency.

export type Json = any;

export interface Settings {
  command: string[];
  env: Record<string, string>;
  /** The folder for what the plugin remembers. */
  state: string;
  antigravityTools?: boolean;
}

/** A row of `agyproxy models --json`. */
export interface ListedModel {
  id: string;
  name: string;
  thinking_levels: string[];
  context_size: number | null;
}

export interface Choice {
  optionId: string;
  name: string;
  kind: string;
}

export interface Permission {
  toolCall: { toolCallId: string; title?: string; kind?: string; [more: string]: Json };
  options: Choice[];
}

export interface Listener {
  update(update: Json): void;
  permission(request: Permission): Promise<Choice | undefined>;
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: Json;
}

export interface ToolCall {
  type: "toolCall";
  id: string;
  name: string;
  arguments: Json;
}

export interface ToolResult {
  content: Json[];
  isError?: boolean;
}

/** What happens in a turn. `result` or `error` is the last. */
export interface TurnEvent {
  update?: Json;
  call?: ToolCall;
  result?: Json;
  error?: Error;
}

// pi and Oh My Pi

export interface Message {
  role: string;
  content: string | Json[];
  timestamp: number;
  provider?: string;
  stopReason?: string;
  toolCallId?: string;
  toolName?: string;
  isError?: boolean;
}

export interface Model {
  id: string;
  api: string;
  contextWindow: number;
  cost: Record<string, number>;
}

export interface StreamOptions {
  signal?: AbortSignal;
  sessionId?: string;
  reasoning?: string;
  cacheRetention?: string;
  cwd?: string;
}

/** One call of the model by the host. */
export interface Call {
  model: Model;
  options: StreamOptions;
  messages: Message[];
  system: string;
  tools: Tool[];
}

export interface Stream {
  push(event: Json): void;
  end(): void;
}

export interface Ui {
  select(
    title: string,
    options: string[],
    more?: { signal?: AbortSignal },
  ): Promise<string | undefined>;
  confirm(title: string, message: string): Promise<boolean>;
  notify(message: string, level?: string): void;
}

export interface Context {
  ui: Ui;
  hasUI: boolean;
  cwd: string;
}

export interface LoginCallbacks {
  onAuth(info: { url: string; instructions?: string }): void;
  onManualCodeInput?(signal?: AbortSignal): Promise<string>;
  onProgress?(message: string): void;
  signal?: AbortSignal;
}

export interface Pi {
  on(event: string, handler: (event: Json, context: Context) => unknown): void;
  registerProvider(id: string, config: Json): void;
  registerCommand(name: string, command: Json): void;
  appendUsage(record: Json): void;
}

/** Where pi and Oh My Pi differ. */
export interface Dialect {
  name: string;
  newStream(): Stream;
  systemOf(context: Json): string;
  toolsOf(context: Json): Tool[];
  /** The fields that give a model these thinking levels. */
  thinking(levels: string[]): Json;
  /** Count tokens that were used for a reply, but are not in its context. */
  addUsage(reply: Json, tokens: { input: number; cacheRead: number }): void;
}

// OpenClaw

export interface Run {
  cwd: string;
  env: Record<string, string>;
  prompt: string;
  promptContext?: { prependContext?: string; appendContext?: string };
  systemPrompt: string;
  modelId: string;
  sessionId?: string;
  useResume: boolean;
  toolAvailability?: { native: string[]; openClaw: string[] };
  abortSignal?: AbortSignal;
  requestToolPermission(request: Json): Promise<Json>;
  requestUserInput(request: Json): Promise<Json>;
}
