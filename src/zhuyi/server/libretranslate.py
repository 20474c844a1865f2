"""LibreTranslate's protocol, as of its version 1.9."""

import itertools
import json
from typing import Any, Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, ValidationError

from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import english_name, has_own_script, language_of_text, require_language
from zhuyi.server.middleware import bearer, has_key
from zhuyi.server.responses import HTTPError, Json
from zhuyi.server.schemas import Body, explained, refusals
from zhuyi.server.service import Service
from zhuyi.tasks.translate.direction import directions

_TYPES = ("application/json", "application/x-www-form-urlencoded", "multipart/form-data")
_MOST_FIELDS = 2000


class TranslationRequest(Body):
    q: str | list[str]
    source: str = Field(description="A code from /languages, or auto.")
    target: str
    format: Literal["text"] = Field("text", description="html is not supported.")
    alternatives: int = Field(0, ge=0, description="Further translations to give, at most.")
    api_key: str = ""


class Detection(BaseModel):
    language: str
    confidence: float = Field(description="100 if the script shows it; 0 if it is just the only source there is.")


class Translation(BaseModel):
    translatedText: str | list[str]
    detectedLanguage: Detection | list[Detection] | None = None
    alternatives: list[str] | list[list[str]] | None = None
    warnings: list[str] = Field([], description="zhuyi's own addition.")


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["LibreTranslate"], responses=refusals())
    # Of two models for one direction, the first is taken.
    translators = {pair: model for model in reversed(service.models.values()) for pair in directions(model)}
    described = {"required": True, "content": {it: {"schema": TranslationRequest.model_json_schema()} for it in _TYPES}}

    @routes.get("/languages")
    async def languages() -> list[Language]:
        return [
            Language(code=code, name=english_name(code), targets=sorted(b for a, b in translators if a == code))
            for code in sorted({*itertools.chain(*translators)})
        ]

    @routes.post("/translate", response_model=Translation, openapi_extra={"requestBody": described})
    async def translate_text(request: Request) -> Json:
        given = await _parameters(request)
        keys = (given.get("api_key") if isinstance(given, dict) else None, bearer(request.headers))
        if not any(has_key(key, service.options) for key in keys):
            raise HTTPError("Invalid API key", 403)
        if isinstance(given, dict):  # LibreTranslate too passes over other keys, and takes an empty one as absent.
            given = {
                name: given[name] for name in TranslationRequest.model_fields if given.get(name) != "" and name in given
            }
        try:
            body = TranslationRequest.model_validate(given)
        except ValidationError as error:
            raise explained(error.errors()) from None
        return Json(await _translation(service, translators, body))

    return routes


async def _parameters(request: Request) -> Any:
    if "json" in (kind := request.headers.get("content-type", "").partition(";")[0].lower()):
        try:
            return json.loads(await request.body())
        except (ValueError, RecursionError):
            raise InputError("The body is not valid JSON.") from None
    if "multipart" in kind:
        async with request.form(max_files=0, max_fields=_MOST_FIELDS) as form:
            pairs = form.multi_items()
    else:
        try:  # Starlette would take what is not escaped, as from curl -d, for Latin-1.
            pairs = [*parse_qsl((await request.body()).decode(), errors="strict", max_num_fields=_MOST_FIELDS)]
        except ValueError:
            raise InputError(f"The body is no form of UTF-8 text with at most {_MOST_FIELDS:,} fields.") from None
    pairs = [*request.query_params.multi_items(), *pairs]
    texts = [text for name, text in pairs if name == "q"]
    return dict(pairs) | ({"q": texts} if texts[1:] else {})


async def _translation(
    service: Service, translators: dict[tuple[str, str], LoadedModel], body: TranslationRequest
) -> dict[str, Any]:
    texts = [body.q] if isinstance(body.q, str) else body.q
    service.check_size(len(texts), texts)
    target = require_language(shortened(body.target))
    if body.source.lower() == "auto":
        source, detected = _detect(texts, target, translators)
    else:
        source, detected = require_language(shortened(body.source)), None
    if (source, target) not in translators:
        there = ", ".join(map("→".join, sorted(translators))) or "none whose languages are known"
        raise InputError(f"{shortened(source, 20)}→{shortened(target, 20)} is not supported. The server has: {there}.")

    # The target's region or script chooses among a model's tags, or is refused if the model cannot write it.
    options = {"source_lang": source, "target_lang": body.target, "n_best": body.alternatives + 1}
    service.limits.check("beam", body.alternatives + 1, f"The translation with {body.alternatives:,} alternatives")
    records, warnings = await service.records(service.order(translators[source, target], "translate", options), texts)
    versions = [list(dict.fromkeys(result["text"] for result in record["n_best"])) for record in records]

    answer: dict[str, list[Any]] = {"translatedText": [best for best, *_ in versions]}
    answer |= {"detectedLanguage": [detected] * len(texts)} if detected else {}
    answer |= {"alternatives": [others for _, *others in versions]} if body.alternatives else {}
    shaped = {key: values[0] if isinstance(body.q, str) else values for key, values in answer.items()}
    return shaped | ({"warnings": warnings} if warnings else {})


def _detect(
    texts: list[str], target: str, translators: dict[tuple[str, str], LoadedModel]
) -> tuple[str, dict[str, Any]]:
    sources = sorted(source for source, other in translators if other == target)
    if (seen := language_of_text(texts)) in sources:
        return seen, {"language": seen, "confidence": 100}
    # Japanese may look like Chinese. Else a language with a script of its own would have shown that.
    likely = [it for it in sources if ((seen, it) == ("zh", "ja") if seen else not has_own_script(it))]
    likely = likely if any(map(str.isalpha, "".join(texts))) else sources[:1]
    if sources and len(likely) != 1:
        raise InputError(f"The script does not tell that this is {' or '.join(likely or sources)}. Give the source.")
    source = next(iter(likely), "auto")
    return source, {"language": source, "confidence": 0}
