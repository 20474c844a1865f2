"""The routes of the LibreTranslate API, as of its version 1.9."""

import json
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, ValidationError

from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import english_name, has_own_script, language_of_text, require_language
from zhuyi.server.middleware import bearer_token, is_authorized
from zhuyi.server.responses import HTTPError, SafeJSONResponse
from zhuyi.server.schemas import RequestBody, error_responses, validation_error
from zhuyi.server.service import Service
from zhuyi.tasks.translate.direction import directions

_CONTENT_TYPES = ("application/json", "application/x-www-form-urlencoded", "multipart/form-data")
_MAX_FORM_FIELDS = 2000

Translators = Mapping[tuple[str, str], LoadedModel]
"""The model for each pair of source and target language."""


class TranslationRequest(RequestBody):
    q: str | list[str]
    source: str = Field(description="A code from /languages, or auto.")
    target: str
    format: Literal["text"] = Field("text", description="html is not supported.")
    alternatives: int = Field(0, ge=0, description="Maximum number of alternative translations.")
    api_key: str = ""


class Detection(BaseModel):
    language: str
    confidence: float = Field(description="100 if the script shows it; 0 if it is just the only possible source.")


class Translation(BaseModel):
    translatedText: str | list[str]
    detectedLanguage: Detection | list[Detection] | None = None
    alternatives: list[str] | list[list[str]] | None = None
    warnings: list[str] = Field([], description="An extension of zhuyi's.")


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["LibreTranslate"], responses=error_responses())
    # In reverse, so that of two models for one direction the first wins.
    translators = {pair: model for model in reversed(service.models.values()) for pair in directions(model)}
    content = {content_type: {"schema": TranslationRequest.model_json_schema()} for content_type in _CONTENT_TYPES}
    openapi_extra = {"requestBody": {"required": True, "content": content}}

    @routes.get("/languages")
    async def languages() -> list[Language]:
        listed = []
        for code in sorted({code for pair in translators for code in pair}):
            targets = sorted(target for source, target in translators if source == code)
            listed.append(Language(code=code, name=english_name(code), targets=targets))
        return listed

    @routes.post("/translate", response_model=Translation, openapi_extra=openapi_extra)
    async def translate_text(request: Request) -> SafeJSONResponse:
        parameters = await _read_parameters(request)
        key_in_body = parameters.get("api_key") if isinstance(parameters, dict) else None
        if not any(is_authorized(key, service.options) for key in (key_in_body, bearer_token(request.headers))):
            raise HTTPError("Invalid API key", 403)
        return SafeJSONResponse(await _translate(service, translators, _validate(parameters)))

    return routes


async def _read_parameters(request: Request) -> Any:
    """Read the parameters from a JSON body, or from a form and the query string."""
    content_type = request.headers.get("content-type", "").partition(";")[0].lower()
    if "json" in content_type:
        try:
            return json.loads(await request.body())
        except (ValueError, RecursionError):
            raise InputError("The body is not valid JSON.") from None
    if "multipart" in content_type:
        async with request.form(max_files=0, max_fields=_MAX_FORM_FIELDS) as form:
            fields = form.multi_items()
    else:
        body = await request.body()
        try:  # Starlette would decode what is not escaped, as from curl -d, as Latin-1.
            fields = [*parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FORM_FIELDS)]
        except ValueError:
            raise InputError(f"The body is no form of UTF-8 text with at most {_MAX_FORM_FIELDS:,} fields.") from None
    fields = [*request.query_params.multi_items(), *fields]
    parameters: dict[str, Any] = dict(fields)
    texts = [text for name, text in fields if name == "q"]
    if len(texts) > 1:
        parameters["q"] = texts
    return parameters


def _validate(parameters: Any) -> TranslationRequest:
    """Parse the parameters as LibreTranslate does: it ignores unknown keys, and takes an empty value as absent."""
    if isinstance(parameters, dict):
        known = TranslationRequest.model_fields
        parameters = {name: value for name, value in parameters.items() if name in known and value != ""}
    try:
        return TranslationRequest.model_validate(parameters)
    except ValidationError as error:
        raise validation_error(error.errors()) from None


async def _translate(service: Service, translators: Translators, body: TranslationRequest) -> dict[str, Any]:
    """Translate the texts of a request, and return the body of the response."""
    texts = [body.q] if isinstance(body.q, str) else body.q
    service.check_size(len(texts), texts)
    target = require_language(shortened(body.target))
    detection = None
    if body.source.lower() == "auto":
        detection = _detect_source(texts, target, translators)
        source = detection["language"]
    else:
        source = require_language(shortened(body.source))
    if (source, target) not in translators:
        supported = ", ".join(map("→".join, sorted(translators))) or "none whose languages are known"
        direction = f"{shortened(source, 20)}→{shortened(target, 20)}"
        raise InputError(f"{direction} is not supported. The server has: {supported}.")

    n_best = body.alternatives + 1
    service.limits.check("beam", n_best, f"The translation with {body.alternatives:,} alternatives")
    # The target is passed on as given: its region or script chooses among a model's language tags, or is refused.
    options = {"source_lang": source, "target_lang": body.target, "n_best": n_best}
    request = service.create_request(translators[source, target], "translate", options, texts)
    results, warnings = await service.predict(request)
    translations = [list(dict.fromkeys(candidate["text"] for candidate in result["n_best"])) for [result] in results]

    response: dict[str, Any] = {"translatedText": [best for best, *_ in translations]}
    if detection:
        response["detectedLanguage"] = [detection] * len(texts)
    if body.alternatives:
        response["alternatives"] = [others for _, *others in translations]
    if isinstance(body.q, str):
        response = {key: values[0] for key, values in response.items()}
    if warnings:
        response["warnings"] = warnings
    return response


def _detect_source(texts: list[str], target: str, translators: Translators) -> dict[str, Any]:
    """Choose the source language by the script of the texts, among those that can be translated into `target`."""
    sources = sorted(source for source, model_target in translators if model_target == target)
    by_script = language_of_text(texts)
    if by_script in sources:
        return {"language": by_script, "confidence": 100}
    if not sources:
        return {"language": "auto", "confidence": 0}

    if not any(map(str.isalpha, "".join(texts))):
        candidates = sources[:1]
    elif by_script:  # Japanese may look like Chinese.
        candidates = [source for source in sources if (by_script, source) == ("zh", "ja")]
    else:  # A language with a script of its own would have been recognized.
        candidates = [source for source in sources if not has_own_script(source)]
    if len(candidates) != 1:
        raise InputError(
            f"The script does not tell that this is {' or '.join(candidates or sources)}. Give the source."
        )
    return {"language": candidates[0], "confidence": 0}
