"""Request and response schemas of the LibreTranslate API."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from zhuyi.server.middleware import MULTIPART
from zhuyi.server.schemas import RequestBody

_CONTENT_TYPES = ("application/json", "application/x-www-form-urlencoded", MULTIPART)


class DetectionRequest(RequestBody):
    q: str | list[str]
    api_key: str = ""


class DirectionRequest(RequestBody):
    source: str = Field(description="A code from /languages, or auto.")
    target: str
    api_key: str = ""


class TranslationRequest(DirectionRequest):
    q: str | list[str]
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, description="Maximum number of alternative translations. HTML gets none.")


class Detection(BaseModel):
    language: str
    confidence: float = Field(description="From 0 to 100.")


class Translation(BaseModel):
    translatedText: str | list[str]
    detectedLanguage: Detection | list[Detection] | None = None
    alternatives: list[str] | list[list[str]] | None = None
    warnings: list[str] = Field([], description="An extension of zhuyi's.")


class FileTranslation(BaseModel):
    translatedFileUrl: str = Field(description="Anyone who has this address can download the file, for a while.")
    warnings: list[str] = Field([], description="An extension of zhuyi's.")


class LanguageName(BaseModel):
    code: str
    name: str


class Language(LanguageName):
    targets: list[str]


class DefaultLanguages(BaseModel):
    source: LanguageName
    target: LanguageName


class FrontendSettings(BaseModel):
    charLimit: int
    frontendTimeout: int = Field(default=500, description="Milliseconds for which a client waits after a keystroke.")
    apiKeys: bool
    keyRequired: bool
    suggestions: bool = False
    filesTranslation: bool = True
    supportedFilesFormat: list[str]
    language: DefaultLanguages


def describe_body(schema: type[RequestBody]) -> dict[str, Any]:
    """Describe for OpenAPI a body that may be JSON or a form."""
    content = {content_type: {"schema": schema.model_json_schema()} for content_type in _CONTENT_TYPES}
    return {"requestBody": {"required": True, "content": content}}


def describe_upload(schema: type[RequestBody]) -> dict[str, Any]:
    """Describe for OpenAPI a form that also has a `file`."""
    form = schema.model_json_schema()
    form["properties"]["file"] = {"type": "string", "format": "binary"}
    form["required"].append("file")
    return {"requestBody": {"required": True, "content": {MULTIPART: {"schema": form}}}}
