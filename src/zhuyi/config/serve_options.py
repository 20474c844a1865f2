"""The options of `serve`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from zhuyi.config.limits import Limits
from zhuyi.config.options import LoadOptions, as_list

KEY_VARIABLE = "ZHUYI_API_KEY"


class ServerLimits(Limits):
    """Many callers share a server, so some of the usual limits are lower there."""

    beam: int = Field(16, gt=0, description="Hypotheses for one input.")
    pixels: int = Field(50_000_000, gt=0, description="Pixels of an image.")
    recording_seconds: int = Field(7200, gt=0, description="Length of a recording.")
    trace_weights: int = Field(8_000_000, gt=0, description="Attention weights in a trace.")
    body_bytes: int = Field(25_000_000, gt=0, description="Bytes of a request's body.")
    request_chars: int = Field(100_000, gt=0, description="Characters of all the text in a request.")
    inputs: int = Field(1000, gt=0, description="Inputs in a request.")
    queue: int = Field(128, gt=0, description="Requests that are accepted and not yet answered.")


class ServeOptions(LoadOptions):
    host: str = Field("127.0.0.1", min_length=1, description="Where to listen; 0.0.0.0 lets other machines in.")
    port: int = Field(8000, ge=0, le=65535, description="0 takes any that is free.")
    api_key: str | None = Field(None, description=f"Refuse requests without this key; by default ${KEY_VARIABLE}.")
    allow_origin: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="Let the pages of this origin call it, as in https://example.com; * lets all."
    )
    allow_host: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="Answer to this name too, such as a proxy's."
    )
    limit: Annotated[ServerLimits, BeforeValidator(ServerLimits.given)] = Field(
        default_factory=lambda: ServerLimits.parse({}), description="Change a limit on requests, as NAME=VALUE."
    )
    quiet: bool = Field(False, description="Print only warnings and errors.")
