import asyncio

from starlette.requests import Request
from starlette.responses import Response

from cds_hooks.auth.clients import Anybody
from cds_hooks.service.http import Gate


async def whole_body():
    return {"type": "http.request", "body": b"{}"}


def test_waiting_calls_begin_in_order_and_the_loop_turns_between_them():
    events = []

    async def handler(request, body, caller):
        events.append(request.scope["path"])
        asyncio.get_running_loop().call_soon(events.append, "turn")
        return Response()

    async def surge():
        endpoint = Gate(Anybody(), None, deadline_seconds=1, max_calls=3).guarded("hook", handler)
        requests = [Request({"type": "http", "path": path, "headers": []}, whole_body) for path in "abcde"]
        return [response.status_code for response in await asyncio.gather(*map(endpoint, requests))]

    # The first is over before the others arrive. Three may then wait.
    assert asyncio.run(surge()) == [200, 200, 200, 200, 503]
    assert events == ["a", "turn", "b", "turn", "c", "turn", "d", "turn"]
