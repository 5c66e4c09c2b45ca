"""An AG-UI client takes a stream that just ends for a success, so one that is cut must say so."""

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from capability_runtime.services.ui.framing import END

_CUT = ag.RunErrorEvent(
    message="the stream was cut before the run ended; send the same request again to follow it",
    code="STREAM_CUT",
)


class NeverSilent(Response):
    """Wraps a stream of server-sent events, which ends early when the server stops."""

    def __init__(self, stream: Response) -> None:
        super().__init__()
        self._stream = stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_whole = False

        async def watched(message: Message) -> None:
            nonlocal is_whole
            if message["type"] == "http.response.body" and not is_whole:
                is_whole = message["body"].startswith(END.encode())
                if not (is_whole or message.get("more_body")):
                    message = {**message, "body": EventEncoder().encode(_CUT).encode()}
            await send(message)

        await self._stream(scope, receive, watched)
