"""zhuyi's own routes for documents: translate one, and download it with a reviewer's corrections."""

import json
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from zhuyi.config.options import TranslateOptions
from zhuyi.data.encodings import is_undecodable
from zhuyi.errors import InputError
from zhuyi.server import schemas
from zhuyi.server.documents import File, Upload, create_upload, survey, target_language, translate_upload, translator_of
from zhuyi.server.responses import DOWNLOAD_RESPONSE, download_response, to_json
from zhuyi.server.service import FILE_BYTES_PER_CHARACTER, Service
from zhuyi.server.uploads import decode_upload
from zhuyi.tasks.translate.direction import requested_languages
from zhuyi.tasks.translate.documents import TranslatedDocument
from zhuyi.views.review import review_data


class _KeptTranslation(NamedTuple):
    """A translated document, as bytes: those have a known size, and take far less memory than a parsed one."""

    upload: Upload
    target_language: str | None
    records_json: bytes

    @property
    def size(self) -> int:
        return len(self.upload.file.content) + len(self.records_json)

    def render(self, corrections: dict[int, str]) -> bytes:
        records = json.loads(self.records_json)
        for index, text in corrections.items():
            if not 0 <= index < len(records):
                raise InputError(f"There is no unit {index} to correct. The document has {len(records):,}, from 0.")
            if is_undecodable(text):
                raise InputError(f"The correction of unit {index} is not valid Unicode.")
        return TranslatedDocument(self.upload.parse(self.target_language), records).render(corrections)


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["zhuyi"], responses=schemas.error_responses())

    async def translate_document(body: Any) -> Response:
        """Translate a document, and keep it for a download. The options are those of `zhuyi translate`."""
        return await _translate(service, body)

    translate_document.__annotations__["body"] = schemas.document_request_schema()
    routes.post("/api/documents", responses={200: {"model": schemas.DocumentResponse}})(translate_document)

    @routes.post("/api/documents/{id}/download", response_class=Response, responses={200: DOWNLOAD_RESPONSE})
    async def download_document(id: str, body: schemas.DownloadBody | None = None) -> Response:
        """Download a translated document, with any corrections in it. The server does not keep the corrections."""
        kept = service.results.get(id, _KeptTranslation)
        corrections = body.corrections if body else {}
        service.limits.check("document_chars", sum(map(len, corrections.values())), "The text of the corrections")
        content, _ = await service.run_alone(lambda: kept.render(corrections), kept.size // FILE_BYTES_PER_CHARACTER)
        return download_response(kept.upload.translated_name(kept.target_language), content)

    return routes


async def _translate(service: Service, body: Any) -> Response:
    model = service.find_model(body.model, "translate", requested_languages(body))
    options = body.options_of(TranslateOptions)
    service.check_size(1, (), options)
    request = service.create_request(model, "translate", options, [])
    languages = (translator_of(request).languages[0], target_language(request))
    file = File(body.name, decode_upload(body.input, "input"))
    upload = create_upload(file, service.limits, body.format, body.encoding)
    characters, _ = await survey(service, [upload], body.retranslate)

    def serialize(translated: TranslatedDocument) -> tuple[bytes, bytes]:
        review = review_data(upload.file.name, translated.document, translated.records, languages)
        return to_json(translated.records), to_json(review)

    (records_json, review_json), warnings = await translate_upload(
        service, request, upload, characters, serialize, body.retranslate
    )
    kept = _KeptTranslation(upload, languages[1], records_json)
    fields = {
        "id": service.results.add(kept, kept.size),
        "model": model.name,
        "name": upload.translated_name(languages[1]),
        "warnings": warnings,
    }
    # The review may have megabytes, so it was serialized off the event loop.
    content = to_json(fields).removesuffix(b"}") + b',"review":' + review_json + b"}"
    return Response(content, media_type="application/json")
