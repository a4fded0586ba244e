"""The routes, and the limits on what requests may ask."""

import asyncio
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect

from scp_jax import __version__
from scp_jax.datasets.given_images import InMemory
from scp_jax.inference.prediction import MAX_TOP, Output
from scp_jax.jobs.caption import CaptionJob, Outcome
from scp_jax.report.cards import outcome_card
from scp_jax.report.templates import render
from scp_jax.runtime.errors import UserError
from scp_jax.server.batching import Batcher

UPLOAD_SECONDS = 60  # Or a client that stalls would keep its place in the queue.
_NAME = "image"
_HOW = "Send the image's bytes as the body, as curl does with --data-binary @photo.jpg."
_FILE = {"image/*": {"schema": {"type": "string", "format": "binary"}}}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    408: {"description": "The upload took too long"},
    413: {"description": "The body is too large"},
    415: {"description": "The body is a form or JSON"},
    422: {"description": "The image cannot be read, or an option is wrong"},
    503: {"description": "The queue is full"},
}


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    wanted: list[str] = Field([], alias="with", description="Words that the caption must have")
    without: list[str] = Field([], description="Words that it must not have")
    sentence: bool = Field(False, description="With capitals and a full stop")
    top: int = Field(0, ge=0, le=MAX_TOP, description="How many alternatives to give")


def make_app(job: CaptionJob, megabytes: float, queue: int) -> FastAPI:
    """`megabytes` limits a body, and `queue` the requests that are under way."""
    # The pages that show the description would load scripts from elsewhere.
    app = FastAPI(title="scp-jax", version=__version__, docs_url=None, redoc_url=None)
    places = asyncio.Semaphore(queue)

    def run(bodies: list[bytes], own: Options) -> list[Outcome]:
        images = [(_NAME, InMemory("The body", body)) for body in bodies]
        return [*job(images, own.wanted, own.without, Output(sentence=own.sentence, top=own.top))]

    batcher = Batcher(run, job.batch_size)

    async def captioned(request: Request, options: Options) -> Outcome:
        if places.locked():
            reason = f"The queue of {queue} requests is full. Try again in a moment."
            raise HTTPException(503, reason, {"Retry-After": "1"})
        async with places:
            body = await _body(request, megabytes)
            outcome = await asyncio.wrap_future(batcher.submit(body, options))
        if isinstance(outcome.result, UserError):
            raise outcome.result
        return outcome

    @app.post(
        "/caption",
        responses=_REFUSALS,
        openapi_extra={"requestBody": {"required": True, "content": _FILE}},
    )
    async def caption(request: Request, options: Annotated[Options, Query()]) -> dict[str, Any]:
        """Captions the image in the body, and gives what `scp-jax caption --json` does."""
        return (await captioned(request, options)).as_json()

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready, also while it works."""
        return {"status": "ready"}

    @app.get("/", include_in_schema=False)
    async def front_page() -> HTMLResponse:
        return HTMLResponse(render("front.html"))

    @app.post("/card", include_in_schema=False)
    async def card(request: Request, options: Annotated[Options, Query()]) -> HTMLResponse:
        outcome = await captioned(request, options)
        made = await asyncio.to_thread(outcome_card, outcome, job.model.spec.features)
        return HTMLResponse(render("card.html", one=made))

    for kind in (Refusal, RequestValidationError, UserError):
        app.add_exception_handler(kind, _explain)
    return app


async def _body(request: Request, megabytes: float) -> bytes:
    if request.headers.get("content-type", "").startswith(("multipart/", "application/json")):
        raise HTTPException(415, _HOW)
    parts, size, announced = [], 0, int(request.headers.get("content-length", 0))

    def check(size: int) -> None:
        if size > megabytes * 1e6:
            raise HTTPException(413, f"The limit is {megabytes:g} MB. Send a smaller image.")

    check(announced)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for part in request.stream():
                check(size := size + len(part))
                parts.append(part)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {UPLOAD_SECONDS} s.") from None
    if not size:
        raise HTTPException(422, f"The body is empty. {_HOW}")
    return b"".join(parts)


async def _explain(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, Refusal):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        wrong = " ".join(f"{own['loc'][-1]}: {own['msg']}." for own in error.errors())
        names = ", ".join(field.alias or name for name, field in Options.model_fields.items())
        return JSONResponse({"error": f"{wrong} The options are: {names}."}, 422)
    return JSONResponse({"error": str(error)}, 422)
