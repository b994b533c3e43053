"""The protobuf messages in a conversation database."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from ._pipes import Json

# Each field is `number:name:type`; a star marks a repeated one, and the default type is text.
SCHEMA = {
    "Step": "1:type:int 4:status:int 5:metadata:Metadata 14:view:View 19:user:User 20:reply:Reply"
    " 24:error:Error 28:command:Command 30:checkpoint:Checkpoint 31:failure:Failure 47:mcp:Mcp"
    " 114:system:System 143:subagent:Subagent 148:task:Task 154:questions:Questions",
    "Metadata": "1:created:Time 3:source:int 4:call:Call 9:usage:Usage 24:model:Model",
    "Time": "1:seconds:int 2:nanos:int",
    "Call": "1:id 2:name 3:arguments",
    "Usage": "2:input:int 3:output:int 5:cached:int 9:thinking:int 10:reply:int",
    "Model": "4:max_tokens:int 8:name 13:max_output:int",
    "Text": "1:text",
    "View": "1:uri 4:content",
    "User": "2:text 3:parts:*Text 9:media:*Media",
    "Media": "1:type 2:data:bytes",
    "Reply": "1:text 3:thought 7:calls:*Call 8:copy 12:stop:int",
    "Error": "3:details:Failure 4:retried:int 5:fatal:int",
    "Failure": "1:message 2:short 7:code:int",
    "Command": "2:cwd 6:exit_code:int 21:output:Text 23:line",
    "Checkpoint": "5:summary",
    "Mcp": "1:server 2:call:Call 3:result",
    "System": "1:text 4:message:Message",
    "Message": "3:sender 4:content",
    "Subagent": "9:spec:Spec 10:conversation:Text",
    "Spec": "1:type 2:role 3:prompt",
    "Task": "1:id 4:command",
    "Questions": "1:asked:*Question",
    "Question": "1:text 2:options:*Option 4:chosen:*text",
    "Option": "1:id 2:text",
    "Generation": "1:chat:Chat",
    "Chat": "4:usage:Usage 9:start:ChatStart",
    "ChatStart": "10:context:Context",
    "Context": "1:estimate:int 4:limit:int",
    "Execution": "1:ending:int",
    "Trajectory": "7:workspace",
}


def _compile() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"int": field.TYPE_INT32, "text": field.TYPE_STRING, "bytes": field.TYPE_BYTES}
    file = descriptor_pb2.FileDescriptorProto(name="steps.proto", syntax="proto3")
    for message, fields in SCHEMA.items():
        described = file.message_type.add(name=message)
        for entry in fields.split():
            number, name, kind = [*entry.split(":"), "text"][:3]
            label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            added = described.field.add(name=name, number=int(number), label=label)
            added.type = scalars.get(kind := kind.lstrip("*"), field.TYPE_MESSAGE)
            if kind not in scalars:
                added.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in SCHEMA
    }


_CLASSES = _compile()


def _valid_utf8(value: Any) -> Any:
    """JSON may carry a lone surrogate, which protobuf refuses."""
    if isinstance(value, dict):
        return {key: _valid_utf8(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_valid_utf8(each) for each in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def encode(message: str, fields: Json) -> bytes:
    """Bytes are given in base64, as `decode` returns them."""
    parsed = json_format.ParseDict(_valid_utf8(fields), _CLASSES[message]())
    return bytes(parsed.SerializeToString())


def decode(message: str, blob: bytes) -> Json:
    parsed = _CLASSES[message].FromString(blob)
    return json_format.MessageToDict(parsed, preserving_proto_field_name=True)
