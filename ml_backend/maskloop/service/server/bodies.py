"""Reading a request's body, up to a limit."""

from fastapi import HTTPException, Request

from maskloop.service.server.messages import MAX_REQUEST_BYTES


async def read_body(request: Request, max_bytes: int = MAX_REQUEST_BYTES) -> bytes:
    size_bytes, chunks = 0, []
    async for chunk in request.stream():
        size_bytes += len(chunk)
        if max(size_bytes, int(request.headers.get("content-length", 0))) > max_bytes:
            raise HTTPException(413, f"The request is larger than {max_bytes // 10**6} MB.")
        chunks.append(chunk)
    return b"".join(chunks)
