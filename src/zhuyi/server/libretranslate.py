"""The routes of the LibreTranslate API, as of its version 1.9."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError
from starlette.datastructures import UploadFile

from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import english_name, require_language
from zhuyi.server import libretranslate_schemas as schemas
from zhuyi.server.detection import Detection, detect_language, detect_source, sample_of
from zhuyi.server.documents import File, Upload, create_upload, supported_suffixes, survey, translate_upload
from zhuyi.server.middleware import MULTIPART, bearer_token, is_authorized, media_type
from zhuyi.server.responses import DOWNLOAD_RESPONSE, HTTPError, SafeJSONResponse, download_response
from zhuyi.server.schemas import RequestBody, error_responses, validation_error
from zhuyi.server.service import Service, TaskRequest
from zhuyi.tasks.translate.direction import directions, is_general_chat_model, is_multilingual, preferred_translators
from zhuyi.tasks.translate.documents import TranslatedDocument
from zhuyi.tasks.translate.variants import chinese_scripts

# The middleware asks for no API key here. The protocol sends it in the body of a POST, so those routes check it
# themselves. It has none for a download, whose address cannot be guessed.
PUBLIC_PATHS = ("/languages", "/frontend/settings", "/translate", "/translate_file", "/detect", "/download_file/[^/]+")

_MAX_FORM_FIELDS = 2000
_UNDETECTED = Detection("en", 0.0)  # What LibreTranslate answers.
# Weblate accepts a server only if it translates "test" from English into German, whatever languages it has.
_WEBLATE_PROBE = ("en", "de", ["test"])
_MAX_LISTED_CHARACTERS = 600
_TRADITIONAL_CHINESE = "zh-Hant"

Body = TypeVar("Body", bound=RequestBody)
Translators = Mapping[tuple[str, str], LoadedModel]
"""The model for each pair of source and target language."""


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["LibreTranslate"], responses=error_responses())
    translators: dict[tuple[str, str], LoadedModel] = {}
    for model in preferred_translators(service.models.values()):
        for direction in directions(model):
            translators.setdefault(direction, model)
    codes = sorted({code for direction in translators for code in direction})

    @routes.get("/languages")
    async def languages() -> list[schemas.Language]:
        listed = []
        for code in codes:
            targets = sorted(target for source, target in translators if source == code)
            if "zh" in targets and len(chinese_scripts(translators[code, "zh"])) > 1:
                targets.append(_TRADITIONAL_CHINESE)
            listed.append(schemas.Language(code=code, name=english_name(code), targets=targets))
        if any(_TRADITIONAL_CHINESE in language.targets for language in listed):
            targets = sorted(target for source, target in translators if source == "zh")
            listed.append(schemas.Language(code=_TRADITIONAL_CHINESE, name="Traditional Chinese", targets=targets))
        return listed

    @routes.get("/frontend/settings")
    async def frontend_settings() -> schemas.FrontendSettings:
        direction = next(iter(translators), (_UNDETECTED.language, _UNDETECTED.language))
        source, target = [schemas.LanguageName(code=code, name=english_name(code)) for code in direction]
        return schemas.FrontendSettings(
            charLimit=service.limits.request_chars,
            apiKeys=bool(service.options.api_key),
            keyRequired=bool(service.options.api_key),
            supportedFilesFormat=supported_suffixes(),
            language=schemas.DefaultLanguages(source=source, target=target),
        )

    @routes.post("/detect", openapi_extra=schemas.describe_body(schemas.DetectionRequest))
    async def detect(request: Request) -> list[schemas.Detection]:
        """Identify the language of a text. The server's own languages are preferred."""
        body = _validate(schemas.DetectionRequest, await _authorized_parameters(request, service))
        texts = _texts(service, body.q)
        if not codes:  # Then the identifier has not been loaded.
            raise InputError("The server has no translator whose languages are known.")
        detection = detect_language(sample_of(texts), codes) or _UNDETECTED
        return [_describe(detection)]

    @routes.post(
        "/translate",
        response_model=schemas.Translation,
        openapi_extra=schemas.describe_body(schemas.TranslationRequest),
    )
    async def translate_text(request: Request) -> SafeJSONResponse:
        body = _validate(schemas.TranslationRequest, await _authorized_parameters(request, service))
        return SafeJSONResponse(await _translate(service, translators, body))

    @routes.post(
        "/translate_file",
        response_model=schemas.FileTranslation,
        openapi_extra=schemas.describe_upload(schemas.DirectionRequest),
    )
    async def translate_file(request: Request) -> SafeJSONResponse:
        """Translate a document, and answer with the address of its translation."""
        parameters = await _authorized_parameters(request, service)
        body = _validate(schemas.DirectionRequest, parameters)
        if not isinstance(parameters.get("file"), File):
            raise InputError(f"The parameter file is required, as a file in a form of the type {MULTIPART}.")
        upload = create_upload(parameters["file"], service.limits)
        translation, warnings = await _translate_file(service, translators, body, upload)
        token = service.results.add(translation, len(translation.content))
        url = f"{request.base_url}download_file/{token}.{quote(translation.name, safe='')}"
        return SafeJSONResponse(_with_warnings({"translatedFileUrl": url}, warnings))

    @routes.head("/download_file/{filename}", include_in_schema=False)
    @routes.get("/download_file/{filename}", response_class=Response, responses={200: DOWNLOAD_RESPONSE})
    async def download_file(filename: str) -> Response:
        token, _, _ = filename.partition(".")
        return download_response(*service.results.get(token, File))

    return routes


async def _authorized_parameters(request: Request, service: Service) -> Any:
    """Read a request's parameters, and check the API key among them or in the header."""
    parameters = await _read_parameters(request)
    key_in_body = parameters.get("api_key") if isinstance(parameters, dict) else None
    if not any(is_authorized(key, service.options) for key in (key_in_body, bearer_token(request.headers))):
        raise HTTPError("Invalid API key", 403)
    return parameters


async def _read_parameters(request: Request) -> Any:
    """Read the parameters from a JSON body, or from a form and the query string."""
    content_type = media_type(request.headers)
    if "json" in content_type:
        try:
            return json.loads(await request.body())
        except (ValueError, RecursionError):
            raise InputError("The body is not valid JSON.") from None
    fields: list[tuple[str, str | File]] = [*request.query_params.multi_items()]
    if content_type == MULTIPART:
        async with request.form(max_files=1, max_fields=_MAX_FORM_FIELDS) as form:
            for name, value in form.multi_items():
                if isinstance(value, UploadFile):
                    fields.append((name, File(value.filename or "", await value.read())))
                else:
                    fields.append((name, value))
    else:
        body = await request.body()
        try:  # Starlette would decode what is not escaped, as from curl -d, as Latin-1.
            fields += parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FORM_FIELDS)
        except ValueError:
            raise InputError(f"The body is no form of UTF-8 text with at most {_MAX_FORM_FIELDS:,} fields.") from None
    if any(isinstance(value, File) and name != "file" for name, value in fields):
        raise InputError("Only the parameter file of /translate_file can be a file.")
    parameters: dict[str, Any] = dict(fields)
    texts = [text for name, text in fields if name == "q"]
    if len(texts) > 1:
        parameters["q"] = texts
    return parameters


def _validate(schema: type[Body], parameters: Any) -> Body:
    """Parse the parameters as LibreTranslate does: it ignores unknown keys, and takes an empty value as absent."""
    if isinstance(parameters, dict):
        parameters = {name: value for name, value in parameters.items() if name in schema.model_fields and value != ""}
    try:
        return schema.model_validate(parameters)
    except ValidationError as error:
        raise validation_error(error.errors()) from None


def _texts(service: Service, q: str | list[str]) -> list[str]:
    """Return the texts of a request, once they are known to be within the limits."""
    texts = [q] if isinstance(q, str) else q
    service.check_size(len(texts), texts)
    return texts


async def _translate(service: Service, translators: Translators, body: schemas.TranslationRequest) -> dict[str, Any]:
    """Translate the texts of a request, and return the body of the response."""
    texts = _texts(service, body.q)
    n_best = body.alternatives + 1
    service.limits.check("beam", n_best, f"The translation with {body.alternatives:,} alternatives")
    is_html = body.format == "html"
    detection = None
    if _is_auto(body):
        sample = await _sample_of_html(service, texts) if is_html else sample_of(texts)
        detection = _detect_source(translators, body, sample)

    if (body.source, body.target, texts) == _WEBLATE_PROBE and (body.source, body.target) not in translators:
        translations = [texts]
        warnings = [str(_unsupported(translators, body.source, body.target))]
    elif detection and detection.language == _target(body):
        translations = [[text] for text in texts]
        warnings = [f"The text seems to be in {detection.language} already, and was left as it is."]
    else:
        request = _create_request(service, translators, body, detection, texts, 1 if is_html else n_best)
        if is_html:
            request = dataclasses.replace(request, format="html")
        results, warnings = await service.predict(request)
        translations = [list(dict.fromkeys(each["text"] for each in result["n_best"])) for [result] in results]

    response: dict[str, Any] = {"translatedText": [best for best, *_ in translations]}
    if detection:
        response["detectedLanguage"] = [_describe(detection).model_dump()] * len(texts)
    if body.alternatives:
        response["alternatives"] = [others for _, *others in translations]
    if isinstance(body.q, str):
        response = {key: values[0] for key, values in response.items()}
    return _with_warnings(response, warnings)


async def _sample_of_html(service: Service, texts: list[str]) -> str:
    uploads = [Upload(File("q", text.encode(errors="replace")), "html", service.limits, "utf-8") for text in texts]
    return (await survey(service, uploads)).sample


async def _translate_file(
    service: Service, translators: Translators, body: schemas.DirectionRequest, upload: Upload
) -> tuple[File, list[str]]:
    """Translate an upload, and return its translation and the warnings."""
    characters, sample = await survey(service, [upload])
    detection = _detect_source(translators, body, sample) if _is_auto(body) else None
    request = _create_request(service, translators, body, detection, [])
    content, warnings = await translate_upload(service, request, upload, characters, TranslatedDocument.render)
    return File(upload.translated_name(shortened(body.target)), content), warnings


def _is_auto(body: schemas.DirectionRequest) -> bool:
    return body.source.lower() == "auto"


def _target(body: schemas.DirectionRequest) -> str:
    return require_language(shortened(body.target))


def _detect_source(translators: Translators, body: schemas.DirectionRequest, sample: str) -> Detection:
    target = _target(body)
    sources = [source for source, model_target in translators if model_target == target]
    if not sources:
        raise _unsupported(translators, "auto", target)
    return detect_source(sample, sources, target)


def _create_request(
    service: Service,
    translators: Translators,
    body: schemas.DirectionRequest,
    detection: Detection | None,
    texts: list[str],
    n_best: int = 1,
) -> TaskRequest:
    """Choose the model by the languages. A detected language takes the place of the request's source."""
    source = detection.language if detection else require_language(shortened(body.source))
    target = _target(body)
    model = translators.get((source, target))
    if model is None and source != target:  # Only the common languages of these are listed.
        models = preferred_translators(service.models.values())
        model = next((model for model in models if is_general_chat_model(model) or is_multilingual(model)), None)
    if model is None:
        error = _unsupported(translators, source, target)
        raise InputError(f"The text seems to be in {source}, but {error}") if detection else error
    # The target is passed on as given: its region or script chooses among a model's language tags, or is refused.
    options = {"source_lang": source, "target_lang": body.target, "n_best": n_best}
    return service.create_request(model, "translate", options, texts)


def _unsupported(translators: Translators, source: str, target: str) -> InputError:
    supported = ", ".join(map("→".join, sorted(translators))) or "none whose languages are known"
    supported = shortened(supported, _MAX_LISTED_CHARACTERS)
    return InputError(f"{source}→{target} is not supported. The server has: {supported}.")


def _describe(detection: Detection) -> schemas.Detection:
    return schemas.Detection(language=detection.language, confidence=round(100 * detection.probability))


def _with_warnings(response: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    return response | {"warnings": warnings} if warnings else response
