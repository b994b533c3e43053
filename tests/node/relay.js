// The least that an adapter on the official SDK can do: parse each message and write it again.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { ndJsonStream } from "@agentclientprotocol/sdk";

const [command, ...args] = process.argv.slice(2);
const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
const editor = ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin));
const agent = ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));

editor.readable.pipeTo(agent.writable).finally(() => child.stdin.end());
agent.readable.pipeTo(editor.writable);
child.on("exit", () => process.exit());
