"""What a session's database holds at the end."""

from agyproxy.antigravity.conversation.reader import open_reader
from agyproxy.antigravity.conversation.steps import StepType
from tests.soak.messages import MARKER


def saved_texts(path):
    """The markers in its prompts, and those in the text of its other steps."""
    prompts, replies = set(), set()
    with open_reader(path) as reader:
        for step in reader.steps():
            (prompts if step.type == StepType.USER else replies).update(MARKER.findall(step.text))
    return prompts, replies
