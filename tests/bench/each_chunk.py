from agyproxy import AgentMessageChunk, Middleware, on


class EachChunk(Middleware):
    """Wants every chunk as it was sent, so that no burst is joined."""

    @on
    def watch(self, chunk: AgentMessageChunk) -> None:
        pass
