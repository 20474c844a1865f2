"""Documents on the server: LibreTranslate's files and HTML, and zhuyi's own routes for a review."""

import base64
import contextlib
import io
import select
import time
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import write
from tests.support.serving import answer, connect, load_of, refusal, running, wait_until
from zhuyi.cancellation import Cancelled, cancel_when
from zhuyi.config.serve_options import ServerLimits
from zhuyi.server import scheduler
from zhuyi.server.documents import File, Upload

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
FIRST, SECOND = "汤姆追逐杰瑞", "玛丽唱歌"
DIRECTION = {"source": "zh", "target": "en"}
CATALOGUE = f'msgid "{FIRST}"\nmsgstr ""\n\nmsgid "{SECOND}"\nmsgstr ""\n\nmsgid "猫"\nmsgstr "Puss"\n'


@pytest.fixture(scope="module")
def client(model):
    with running({"zh-en": model}) as client:
        yield client


def upload(client, name, text, **fields):
    return client.post("/translate_file", data=DIRECTION | fields, files={"file": (name, text)})


def address_of(response):
    return answer(response)["translatedFileUrl"]


def document(name, text, **options):
    return {"name": name, "input": base64.b64encode(text.encode()).decode(), **options}


def test_html_keeps_its_markup_and_has_no_alternatives(client, model):
    page = f'<p title="{SECOND}">{FIRST}</p><script>a = "{FIRST}" < 1</script>&lt;'
    expected = (
        f'<p title="{model.translate(SECOND)}">{model.translate(FIRST)}</p><script>a = "{FIRST}" < 1</script>&lt;'
    )
    body = DIRECTION | {"q": [page, "", "<br>"], "format": "html", "alternatives": 2}
    found = answer(client.post("/translate", json=body))
    assert found == {"translatedText": [expected, "", "<br>"], "alternatives": [[], [], []]}


def test_the_language_of_html_is_that_of_its_text(client):
    page = f"<script>{'const theAnswer = window.location; ' * 200}</script><p>{FIRST}</p>"
    found = answer(client.post("/translate", data={"q": page, "source": "auto", "target": "en", "format": "html"}))
    assert found["detectedLanguage"] == {"language": "zh", "confidence": 100}


@pytest.mark.parametrize(
    "name, translated_name, text",
    [("a.txt", "a_en.txt", f"{FIRST}\r\n\r\n{SECOND}"), ("a.pot", "a_en.po", CATALOGUE), ("a.MD", "a_en.MD", FIRST)],
)
@pytest.mark.parametrize("source", ["zh", "auto"])
def test_a_file_comes_back_as_python_translates_it(client, model, name, translated_name, text, source):
    model.translate_file(write(name, text.encode()), translated_name)
    address = address_of(upload(client, name, text.encode(), source=source))
    assert address.startswith(f"{client.base_url}/download_file/") and address.endswith(f".{translated_name}")
    assert client.get(address).content == Path(translated_name).read_bytes()


def test_the_settings_list_the_formats_that_are_taken(client):
    settings = answer(client.get("/frontend/settings"))
    assert settings["filesTranslation"] and {".txt", ".docx", ".po", ".html"} < set(settings["supportedFilesFormat"])
    assert settings["language"]["target"] == {"code": "en", "name": "English"} and not settings["keyRequired"]
    assert ".docx" in refusal(upload(client, "a.pdf", b"%PDF-"))


def test_a_bad_upload_is_told_what_is_wrong(client):
    assert "a.txt is empty" in refusal(upload(client, "a.txt", b""))
    assert "a.json, line 2" in refusal(upload(client, "a.json", b'{"a":\n}'))
    assert "not a whole Word file" in refusal(upload(client, "a.docx", b"PK"))
    assert "file is required" in refusal(client.post("/translate_file", data=DIRECTION | {"file": "a.txt"}))
    assert "zh→de is not supported" in refusal(upload(client, "a.txt", b"a", target="de"))
    assert "seems to be in en" in refusal(upload(client, "a.txt", b"This is a house.", source="auto"))
    assert "Only the parameter file" in refusal(client.post("/translate", data=DIRECTION, files={"q": ("a", b"a")}))


def test_a_name_stays_text_and_a_page_is_never_shown(client):
    name = '../c:\\报告 "a";\r\nSet-Cookie: b\u202e%2f.html'
    found = answer(client.post("/api/documents", json=document(name, f"<p>{FIRST}</p>")))
    assert found["name"] == '报告 "a";Set-Cookie: b%2f_en.html'
    headers = client.post(f"/api/documents/{found['id']}/download").headers
    assert headers["content-disposition"] == (
        f"attachment; filename=\"__ _a__Set-Cookie_ b_2f_en.html\"; filename*=UTF-8''{quote(found['name'])}"
    )
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    assert client.get(address_of(upload(client, f"报告 #1?{'长' * 500}.txt", FIRST.encode()))).status_code == 200


def test_the_key_guards_the_work_and_the_address_guards_the_download(model):
    with running({"zh-en": model}, api_key="sesame") as client:
        refusal(upload(client, "a.txt", b"1"), 403)
        address = address_of(upload(client, "a.txt", b"1", api_key="sesame"))
        assert address != address_of(upload(client, "a.txt", b"1", api_key="sesame"))
        assert client.get(address).text == "1"
        refusal(client.get("/download_file/a_en.txt"), 404)
        found = answer(
            client.post("/api/documents", json=document("a.txt", "1"), headers={"Authorization": "Bearer sesame"})
        )
        refusal(client.get(f"/download_file/{found['id']}.a_en.txt"), 404)
        refusal(client.post(f"/api/documents/{found['id']}/download"), 401)


def test_results_go_when_they_are_old_or_space_is_short(model):
    with running({"zh-en": model}, limit=["result_bytes=25000", "result_seconds=2"]) as client:
        page = b"<!--" + b"." * 10_000 + b"-->"
        first, _, third = (address_of(upload(client, "a.html", page)) for _ in range(3))
        assert client.get(third).content == page
        assert "no longer" in refusal(client.get(first), 404)
        assert "limit result_bytes" in refusal(upload(client, "a.html", page * 3))
        wait_until(lambda: client.get(third).status_code == 404)


def test_an_upload_has_limits_of_its_own(model):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("word/document.xml", " " * 20_000)
    limits = ["body_bytes=5000", "file_bytes=10000", "document_chars=100", "request_chars=10"]
    with running({"zh-en": model}, limit=limits) as client:
        assert answer(upload(client, "a.txt", "猫".encode() + b"," * 60))
        assert "limit body_bytes" in refusal(upload(client, "a.txt", b"a" * 5000), 413)
        assert "limit file_bytes" in refusal(upload(client, "a.docx", archive.getvalue()))
        assert "limit document_chars" in refusal(upload(client, "a.txt", b"a" * 101))
        assert "limit document_chars" in refusal(upload(client, "a.html", b"<br>" * 101))


def test_corrections_go_into_the_download_and_are_not_kept(client, model):
    found = answer(client.post("/api/documents", json=document("a.po", CATALOGUE, beam=2)))
    segments = {segment["source"]: segment for segment in found["review"]["segments"]}
    assert list(segments) == sorted([FIRST, SECOND], key=lambda source: segments[source]["confidence"])
    path = f"/api/documents/{found['id']}/download"
    corrected = client.post(path, json={"corrections": {segments[SECOND]["units"][0]: 'A "song"'}}).text
    assert f'#, fuzzy\nmsgid "{FIRST}"\nmsgstr "{model.translate(FIRST)}"' in corrected
    assert f'\n\nmsgid "{SECOND}"\nmsgstr "A \\"song\\""' in corrected and "Puss" in corrected
    assert "song" not in client.post(path).text
    for index in (-1, 3):
        assert "no unit" in refusal(client.post(path, json={"corrections": {index: "a"}}))
    headers = {"Content-Type": "application/json"}
    assert refusal(client.post(path, content=b'{"corrections": {"0": "\\ud800"}}', headers=headers))


def test_a_request_chooses_how_its_document_is_read(client):
    def sources(name, text, **options):
        found = answer(client.post("/api/documents", json=document(name, text, **options)))
        return {segment["source"] for segment in found["review"]["segments"]}

    assert sources("messages", CATALOGUE, format="po", retranslate=True) == {FIRST, SECOND, "猫"}
    assert "Unknown format" in refusal(client.post("/api/documents", json=document("a", "a", format="pdf")))
    assert "base64" in refusal(client.post("/api/documents", json={"name": "a.po", "input": "/tmp/a.po"}))
    assert "Unknown parameter 'memory'" in refusal(client.post("/api/documents", json=document("a", "a", memory="a")))


def test_long_files_keep_nothing_short_waiting_and_end_with_their_clients(model, monkeypatch):
    monkeypatch.setattr(scheduler, "Scheduler", lambda exclusive, real=scheduler.Scheduler: real(exclusive=True))
    long = document("long.txt", "".join(f"{FIRST}{number}。{SECOND * 5}。\n" for number in range(20_000)))
    with running({"zh-en": model}) as client:
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(connect(client, "/api/documents", long)) for _ in range(4)]
            wait_until(lambda: sum(load_of(client)) == 4)
            assert answer(client.post("/translate", json=DIRECTION | {"q": FIRST}))
            assert answer(upload(client, "short.html", f"<!--{' ' * 20_000}-->{FIRST}".encode()))
            answered, _, _ = select.select(others, [], [], 0)
            assert not answered
        start = time.monotonic()
        wait_until(lambda: load_of(client) == (0, 0))
        assert time.monotonic() - start < 10


@pytest.mark.parametrize(
    "format, text",
    [
        ("text", "A dog"),
        ("po", CATALOGUE),
        ("json", '{"a": "A dog"}'),
        ("xliff", "<xliff/>"),
        ("android", "<resources/>"),
        ("html", "<br>"),
        ("markdown", "---"),
        ("srt", "1\n00:00:01,000 --> 00:00:02,000\nA dog\n"),
    ],
)
def test_parsing_can_be_cancelled(format, text):
    with cancel_when(lambda: True), pytest.raises(Cancelled):
        Upload(File("a", text.encode()), format, ServerLimits()).parse()
