"""Checks each message that the proxy made or changed against the official ACP schema.

Each is held against its own method's definition, as the top-level schema accepts almost anything.
"""

import functools
import json
import os
from pathlib import Path

import jsonschema

from agyproxy import dig

SCHEMA = Path(__file__).parent / "node/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"


@functools.cache
def definitions():
    return json.loads(SCHEMA.read_text(encoding="utf-8"))["$defs"]


@functools.cache
def validator(method, is_result):
    for name, definition in definitions().items():
        if definition.get("x-method") == method and name.endswith("Response") == is_result:
            return validator_of(name)
    return None


@functools.cache
def validator_of(name):
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions()})


@functools.cache
def update_validator(tag):
    """The schema of `session/update` with one kind only. Trying all takes ten times as long."""
    kinds = definitions()["SessionUpdate"]["oneOf"]
    kinds = [kind for kind in kinds if kind["properties"]["sessionUpdate"].get("const") == tag]
    narrowed = definitions() | {"SessionUpdate": kinds[0] if kinds else False}
    reference = {"$ref": "#/$defs/SessionNotification", "$defs": narrowed}
    return jsonschema.Draft202012Validator(reference)


def problems(body, request=None):
    """What is wrong with a message. For an answer, give the request that it answers."""
    if body.get("method") == "session/update":
        value = body.get("params")
        check = update_validator(str(dig(value, "update", "sessionUpdate")))
    elif "method" in body:
        check, value = validator(body["method"], False), body.get("params")
    elif "error" in body:
        check, value = validator_of("Error"), body["error"]
    else:
        check, value = request and validator(request["method"], True), body["result"]
    return [error.message for error in check.iter_errors(value)] if check else []


def check_traffic(traffic):
    if not SCHEMA.exists() and not os.environ.get("CI"):
        return
    # A test's own malformed message may pass with another id, which isn't the proxy's fault.
    arrived = None
    for crossing in traffic.made_or_changed():
        body = crossing.frame.body
        if found := problems(body, crossing.request):
            arrived = arrived or [payload(c.frame.body) for c in traffic.crossings if c.inbound]
            assert payload(body) in arrived, f"{crossing.frame.line[:500]} is not ACP: {found[0]}"


def payload(body):
    return {key: value for key, value in body.items() if key != "id"}
