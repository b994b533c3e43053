"""A scripted model on loopback, behind both Gemini's API and an OpenAI-compatible one."""

import contextlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs
import trio

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


@attrs.frozen
class Thought:
    text: str


class Call:
    """A tool call, with the arguments under the engine's own names."""

    def __init__(self, name, /, **arguments):
        self.name = name
        self.arguments = {"toolSummary": name, "toolAction": name, **arguments}


class Stall:
    """A point at which a reply stops until the test calls `release`."""

    def __init__(self):
        self._reached = threading.Event()
        self._released = threading.Event()

    async def reached(self):
        await trio.to_thread.run_sync(self._reached.wait, abandon_on_cancel=True)

    def release(self):
        self._released.set()

    def hold(self):
        self._reached.set()
        self._released.wait()


class Reply:
    """One answer of the model. Its parts are strings, `Thought`s, `Call`s and `Stall`s.

    An `HttpError` among them breaks off the stream.
    As in Gemini's API, `prompt` includes the `cached` tokens, and `output` excludes `thinking`.
    """

    def __init__(self, *parts, prompt=1000, cached=0, output=10, thinking=0, finish="STOP"):
        self.parts = parts
        self.finish = finish
        self.usage = {
            "promptTokenCount": prompt,
            "cachedContentTokenCount": cached,
            "candidatesTokenCount": output,
            "thoughtsTokenCount": thinking,
            "totalTokenCount": prompt + output + thinking,
        }


@attrs.frozen
class HttpError:
    code: int
    message: str = "Scripted failure."
    status: str = attrs.field()

    @status.default
    def _usual_status(self):
        return _STATUSES.get(self.code, "INVALID_ARGUMENT")


def run_command(line, cwd, wait_ms=5000):
    """A command, which goes to the background if it runs for longer than `wait_ms`."""
    return Call("run_command", CommandLine=line, Cwd=str(cwd), WaitMsBeforeAsync=wait_ms)


def view_file(path):
    return Call("view_file", AbsolutePath=str(path))


def write_file(path, text, **more):
    return Call("write_to_file", TargetFile=str(path), CodeContent=text, **more)


def edit_file(path, old, new, **more):
    change = {"TargetContent": old, "ReplacementContent": new}
    return Call("replace_file_content", TargetFile=str(path), **change, **more)


def client_write(path, text, *, new=False):
    """A write through the editor, which the model has when the editor offers it."""
    name = "client_create_file" if new else "client_edit_file"
    return Call(name, target_file=str(path), code_content=text)


def call_mcp_tool(server, tool, /, **arguments):
    return Call("call_mcp_tool", ServerName=server, ToolName=tool, Arguments=arguments)


def invoke_subagent(role, prompt):
    return Call("invoke_subagent", Subagents=[{"TypeName": "self", "Role": role, "Prompt": prompt}])


def ask_question(question, *options):
    entry = {"question": question, "options": options, "is_multi_select": False}
    return Call("ask_question", questions=[entry])


@attrs.frozen
class Request:
    """What the engine asked of the model."""

    body: dict
    path: str = ""
    #: By their lower-case names.
    headers: dict = attrs.Factory(dict)

    @property
    def _contents(self):
        messages = [each for each in self.body.get("messages", []) if each["role"] != "system"]
        return self.body.get("contents", messages)

    @property
    def tools(self):
        """The names of the tools on offer."""
        groups = self.body.get("tools") or []
        listed = (each.get("functionDeclarations") or [each.get("function")] for each in groups)
        return {tool["name"] for group in listed for tool in group if tool}

    @property
    def text(self):
        """The conversation as the model gets it, tool results included."""
        return "\n".join(_strings(self._contents))

    @property
    def opening(self):
        """What precedes the model's first reply: the first prompt, or a subagent's task."""
        replies = ("model", "assistant")
        first = itertools.takewhile(lambda each: each.get("role") not in replies, self._contents)
        return "\n".join(_strings(list(first)))

    @property
    def system(self):
        messages = [each for each in self.body.get("messages", []) if each["role"] == "system"]
        return "\n".join(_strings(self.body.get("systemInstruction", messages)))

    @property
    def prompts(self):
        return re.findall(r"<USER_REQUEST>\s*(.*?)\s*</USER_REQUEST>", self.text, re.DOTALL)

    @property
    def compaction(self):
        calling = self.body.get("toolConfig", {}).get("functionCallingConfig", {})
        return calling.get("mode") == "NONE" or self.body.get("tool_choice") == "none"


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


class Model:
    """Answers each request with the next answer of the first script that applies to it.

    An answer is a `Reply`, an `HttpError`, one part of a reply, or a function from the `Request`
    to one of those. A request that no script answers gets HTTP 400, which ends the turn.
    """

    def __init__(self):
        self.requests = []
        self.summary = "<summary>The conversation so far.</summary>"
        #: What the server lists: each model's context size.
        self.listed = {"gemini-3.8-flash": 1_000_000, "gemini-3.8-pro": 1_000_000}
        self._scripts = []
        self._stalls = []
        self._lock = threading.Lock()
        self._call_ids = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def script(self, *answers, when=None):
        """Give each answer once, in order.

        `when` picks a conversation by a piece of its `opening`, or is a test of the `Request`.
        Scripts with a `when` come first. Compaction is answered by `summary`, not by scripts.
        """
        self._add(iter(answers), when)

    def always(self, answer, when=None):
        """Give this answer for ever, once the scripts added before it have run out."""
        self._add(itertools.repeat(answer), when)

    def _add(self, answers, when):
        with self._lock:
            self._scripts.append((when, answers))
            self._scripts.sort(key=lambda script: script[0] is None)

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self.summary if request.compaction else self._next(request)
        if callable(answer):
            answer = answer(request)
        return answer if isinstance(answer, Reply | HttpError) else Reply(answer)

    def _next(self, request):
        for when, answers in self._scripts:
            if _applies(when, request) and (answer := next(answers, None)) is not None:
                return answer
        return HttpError(400, "The script has no answer left.")

    def events(self, reply):
        for part in reply.parts:
            match part:
                case Stall():
                    self._stalls.append(part)
                    part.hold()
                case HttpError():
                    yield {"error": attrs.asdict(part)}
                    return
                case Thought(text):
                    yield _event([{"text": text, "thought": True}])
                case Call(name=name, arguments=arguments):
                    call = {"id": f"call_{next(self._call_ids)}", "name": name, "args": arguments}
                    yield _event([{"functionCall": call}])
                case text:
                    yield _event([{"text": text}])
        yield _event([], finishReason=reply.finish) | {"usageMetadata": reply.usage}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        for stall in self._stalls:
            stall.release()
        self._server.shutdown()
        self._server.server_close()


def _applies(when, request):
    if isinstance(when, str):
        return when in request.opening
    return when is None or when(request)


def _event(parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}


def _as_openai(events):
    """Gemini's events as the chunks of a chat completion. Arguments come in two pieces."""

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"object": "chat.completion.chunk", "choices": [choice]}

    calls = 0
    for event in events:
        if "error" in event:
            yield event
            return
        [candidate] = event["candidates"]
        for part in candidate["content"]["parts"]:
            if call := part.get("functionCall"):
                text = json.dumps(call["args"])
                start = {"name": call["name"], "arguments": text[:5]}
                head = {"index": calls, "id": call["id"], "type": "function", "function": start}
                yield chunk({"tool_calls": [head]})
                yield chunk({"tool_calls": [{"index": calls, "function": {"arguments": text[5:]}}]})
                calls += 1
            else:
                yield chunk(
                    {"reasoning_content" if part.get("thought") else "content": part["text"]}
                )
        if finish := candidate.get("finishReason"):
            reasons = {"MAX_TOKENS": "length", "SAFETY": "content_filter"}
            yield chunk({}, reasons.get(finish, "tool_calls" if calls else "stop"))
            used = event["usageMetadata"]
            prompt, total = used["promptTokenCount"], used["totalTokenCount"]
            usage = {"prompt_tokens": prompt, "completion_tokens": total - prompt}
            yield {"choices": [], "usage": usage | {"total_tokens": total}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        listed, path = self.server.model.listed.items(), self.path.partition("?")[0]
        methods = {"supportedGenerationMethods": ["generateContent"], "thinking": True}
        gemini = [{"name": f"models/{id}", "inputTokenLimit": n, **methods} for id, n in listed]
        openai = [{"id": id, "context_length": size} for id, size in listed]
        answer = {"/v1beta/models": {"models": gemini}, "/v1/models": {"data": openai}}.get(path)
        self._start(200 if answer else 404, "application/json")
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/api/"):  # This is not Ollama.
            self._start(404, "text/plain")
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = model.answer(Request(body, self.path, headers))
        with contextlib.suppress(ConnectionError):  # The engine was cancelled or killed.
            if isinstance(answer, HttpError):
                self._start(answer.code, "application/json")
                self.wfile.write(json.dumps({"error": attrs.asdict(answer)}).encode())
            elif self.path.endswith("/chat/completions"):
                self._start(200, "text/event-stream")
                for event in _as_openai(model.events(answer)):
                    self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
                self.wfile.write(b"data: [DONE]\n\n")
            else:
                self._start(200, "text/event-stream")
                for event in model.events(answer):
                    prefix = "" if "error" in event else "data: "
                    self.wfile.write(f"{prefix}{json.dumps(event)}\n\n".encode())

    def _start(self, code, content_type):
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *_):
        pass
