"""The size of the page and its speed in Chromium, for traces of 12 layers and 12 heads."""

import shutil
import tempfile
import time
from pathlib import Path

import torch
from common import row
from playwright.sync_api import Browser, sync_playwright

from zhuyi import Trace
from zhuyi.attention import Attention, record

VIEWS = ["heatmap", "lines", "overview", "arithmetic"]
PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
DRAWN = (
    f"while (!document.querySelector('main[aria-busy=false]')) await new Promise((done) => setTimeout(done)); {PAINTED}"
)
# From the event to the end of the frame that shows it, for 20 places.
HOVER = f"""async () => {{
  const targets = [...document.querySelectorAll(".surface, .label, .unit, .tile")], times = [];
  for (let i = 0; i < 20; i++) {{
    const target = targets[(i * 37) % targets.length], box = target.getBoundingClientRect(), began = performance.now();
    const place = {{ clientX: box.x + (box.width * i) / 20, clientY: box.y + (box.height * i) / 20 }};
    for (const type of ["pointerenter", "pointermove"]) target.dispatchEvent(new PointerEvent(type, place));
    {PAINTED};
    times.push(performance.now() - began);
  }}
  return times.sort((a, b) => a - b)[10];
}}"""


@torch.no_grad()
def random_trace(tokens: int, all_kinds: bool) -> Trace:
    """Random heads 64 wide. Their weights have no pattern, so they pack worse than a trained model's."""
    torch.manual_seed(0)
    source, target = 2 * torch.randn(2, tokens, 768)
    with record() as calls:
        for _ in range(12):
            layer = Attention(768, 12)
            layer(source)
            if all_kinds:
                layer(target, causal=True)
                layer(target, source)
    labels = [f"word{number}" for number in range(tokens)]
    return Trace.from_recording(calls, labels, labels if all_kinds else None)


def measure(browser: Browser, path: Path, tokens: int, all_kinds: bool) -> None:
    trace, began = random_trace(tokens, all_kinds), time.monotonic()
    trace.save(path)
    writing, page = time.monotonic() - began, browser.new_page()
    page.goto(path.as_uri(), wait_until="commit")
    first = page.evaluate(f"async () => {{ {DRAWN}; return performance.now(); }}")
    hovers, switches = [page.evaluate(HOVER)], []
    for view in VIEWS:
        opening = f"const began = performance.now(); document.getElementById('view-{view}').click(); {DRAWN}"
        switches.append(page.evaluate(f"async () => {{ {opening}; return performance.now() - began; }}"))
        hovers.append(page.evaluate(HOVER))
    row(
        *(tokens, len(trace.kinds), f"{path.stat().st_size / 1e6:.1f}", f"{writing:.1f}", f"{first / 1000:.2f}"),
        *(
            ", ".join(f"{time / 1000:.2f}" for time in switches),
            ", ".join(f"{time:.0f}" for time in hovers),
            page.inner_text("footer p + p"),
        ),
    )
    page.close()


if __name__ == "__main__":
    row("Tokens", "Kinds", "MB", "Written, s", "Drawn, s", ", ".join(VIEWS), "Hover in each view, ms", "The page says")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in (64, 512):
            for kinds in (False, True):
                measure(chromium, Path(scratch, "view.html"), size, kinds)
