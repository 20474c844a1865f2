"""The application: its routes, its playground, and what it makes of an error."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from zhuyi.errors import InputError
from zhuyi.server import libretranslate, openai, routes
from zhuyi.server.middleware import GuardMiddleware
from zhuyi.server.responses import HTTPError, Json, refuse
from zhuyi.server.schemas import explained
from zhuyi.server.service import Service
from zhuyi.version import __version__
from zhuyi.views.playground import playground_page

# LibreTranslate has the key in the body, so /translate checks that itself.
_KEYLESS = ("/", "/openapi.json", "/api/health", "/health", "/languages", "/translate")


def build_app(service: Service, is_loopback: bool) -> FastAPI:
    app = FastAPI(
        title="zhuyi",
        version=__version__,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # Those pages fetch their scripts from the network, and telemetry would pass on what a request held.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for protocol in (routes, libretranslate, openai):
        app.include_router(protocol.router(service))

    @app.get("/", include_in_schema=False)
    async def playground() -> HTMLResponse:
        return HTMLResponse(playground_page(), headers={"X-Frame-Options": "DENY"})

    for kind in (InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refused)
    options = service.options
    if options.api_key:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"key": []}]
    app.add_middleware(GuardMiddleware, options=options, is_loopback=is_loopback, keyless=_KEYLESS)
    if options.allow_origin:  # Outside the gate, so that a page can read a refusal too.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.allow_origin,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", routes.WARNINGS_HEADER],
        )
    return app


async def _refused(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, HTTPException):
        hint = " The routes are in /openapi.json." * (error.status_code in (404, 405))
        return refuse(HTTPError(f"{error.detail.rstrip('.')}.{hint}", error.status_code), path, error.headers)
    return refuse(error if isinstance(error, InputError) else explained(error.errors()), path)  # type: ignore[attr-defined]
