from agyproxy import AgentMessageChunk, Middleware, on


class EachChunk(Middleware):
    """Wants every chunk as it was sent, as middleware does by default."""

    @on
    def watch(self, chunk: AgentMessageChunk) -> None:
        pass
