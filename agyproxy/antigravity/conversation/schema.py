"""The protobuf fields of the engine's blobs that we know. Google publishes no schema for them."""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# Each field is `name: (number, type)`. A dict is a message, and a list repeats its one item.
_Type: TypeAlias = "type | dict[str, tuple[int, _Type]] | list[_Type]"

_CALL: _Type = {"id": (1, bytes), "name": (2, bytes), "arguments": (3, bytes)}
_ERROR: _Type = {"message": (1, bytes), "short": (2, bytes), "http_code": (7, int)}
_USAGE: _Type = {"input": (2, int), "output": (3, int), "cached": (5, int), "thinking": (9, int)}
_METADATA: _Type = {
    "created": (1, {"seconds": (1, int), "nanos": (2, int)}),
    "call": (4, _CALL),
    "usage": (9, _USAGE),
    "model": (24, {"window": (4, int), "name": (8, bytes)}),
}
_USER: _Type = {
    "query": (1, bytes),
    "text": (2, bytes),
    "parts": (3, [{"text": (1, bytes)}]),
    "media": (9, [{"type": (1, bytes), "data": (2, bytes)}]),
}
_REPLY: _Type = {
    "text": (1, bytes),
    "thought": (3, bytes),
    "calls": (7, [_CALL]),
    "stop_reason": (12, int),
}
_SUBAGENT: _Type = {"type": (1, bytes), "role": (2, bytes), "prompt": (3, bytes)}
_QUESTION: _Type = {
    "options": (2, [{"id": (1, bytes), "text": (2, bytes)}]),
    "chosen": (4, [bytes]),
}
_DIFF: _Type = {"unified": (3, {"lines": (3, [{"text": (1, bytes), "change": (2, int)}])})}
_STEP: _Type = {
    "type": (1, int),
    "status": (4, int),
    "metadata": (5, _METADATA),
    "edit": (10, {"result": (2, {"file": (1, {"diff": (2, _DIFF)})})}),
    "view": (14, {"content": (4, bytes)}),
    "user": (19, _USER),
    "reply": (20, _REPLY),
    "failure": (24, {"error": (3, _ERROR), "fatal": (5, int)}),
    "command": (28, {"exit_code": (6, int), "output": (21, {"text": (1, bytes)})}),
    "checkpoint": (30, {"summary": (5, bytes)}),
    "error": (31, _ERROR),
    "mcp": (47, {"result": (3, bytes)}),
    "system": (114, {"message": (4, {"sender": (3, bytes), "content": (4, bytes)})}),
    "launch": (143, {"subagents": (9, [_SUBAGENT]), "started": (10, [{"id": (1, bytes)}])}),
    "task": (148, {"id": (1, bytes)}),
    "asked": (154, {"questions": (1, [_QUESTION])}),
}
_CONTEXT: _Type = {"first_step": (1, int), "tokens": (10, {"limit": (4, int)})}


def _declare(message: descriptor_pb2.DescriptorProto, fields: _Type) -> None:
    assert isinstance(fields, dict)
    for name, (number, kind) in fields.items():
        field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, [kind] = _Field.LABEL_REPEATED, kind
        if isinstance(kind, dict):
            field.type, field.type_name = _Field.TYPE_MESSAGE, name.title()
            _declare(message.nested_type.add(name=name.title()), kind)
        else:
            field.type = _Field.TYPE_INT64 if kind is int else _Field.TYPE_BYTES


def _message_class(name: str, fields: _Type) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=f"{name}.proto")
    _declare(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


StepBlob = _message_class("Step", _STEP)
"""`steps.step_payload`"""
GenerationBlob = _message_class(
    "Gen", {"call": (1, {"context": (9, _CONTEXT)}), "steps": (2, [int])}
)
"""`gen_metadata.data`: one model call"""
RunBlob = _message_class("Run", {"last_step": (3, int)})
"""`executor_metadata.data`: one run of the agent loop"""
