"""Takes the pictures in docs/images. Run `.venv/bin/python -m scripts.pictures`.

It needs Chromium and pngquant, and looks best with the fonts Inter and JetBrains Mono.
"""

import io
import os
import subprocess
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from scripts.pictures.scene import lab
from tests.harness.browser import chromium
from tests.harness.shell import TASKQ

_IMAGES = Path(__file__).parents[2] / "docs" / "images"
_COLUMNS = 104
_COLOURS = ["181c23", "ff7479", "4fc784", "e5ad45", "6aa1ff", "cd8cf5", "45c4d1", "e2e6ed"]
_TERMINAL = """<!doctype html>
<body style="margin: 0; background: {background}">
<pre style="display: inline-block; margin: 0; padding: 16px 20px;
  font: 15px/23px 'JetBrains Mono', monospace; font-variant-ligatures: none;
  color: {foreground}">{code}</pre>"""


def terminal_picture(browser, environment):
    environment = environment | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(_COLUMNS)}
    output = subprocess.check_output([TASKQ, "nodes"], env=environment, text=True)
    screen = Console(record=True, width=_COLUMNS, file=io.StringIO())
    screen.print(Text.from_ansi(f"$ taskq nodes\n{output.rstrip()}"), soft_wrap=True)
    colours = [tuple(bytes.fromhex(colour)) for colour in _COLOURS]
    theme = TerminalTheme(colours[0], colours[-1], colours)
    page = browser.new_page(device_scale_factor=2)
    page.set_content(screen.export_html(theme=theme, code_format=_TERMINAL, inline_styles=True))
    return page.locator("pre").screenshot()


def page_picture(browser, environment):
    command = [TASKQ, "web", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = browser.new_page(
                viewport={"width": 1280, "height": 600}, device_scale_factor=1.5
            )
            page.goto(server.stdout.readline())
            page.locator("[data-link=live]").wait_for()
            return page.screenshot(full_page=True)
        finally:
            server.terminate()


def main():
    with tempfile.TemporaryDirectory() as folder, lab(Path(folder)) as home, chromium() as browser:
        environment = {"PATH": os.defpath, "TASKQ_HOME": str(home)}
        for name, take in (("nodes", terminal_picture), ("web", page_picture)):
            shrink = ["pngquant", "--nofs", "--strip", "--speed=1", "128", "-"]
            picture = subprocess.check_output(shrink, input=take(browser, environment))
            (_IMAGES / f"{name}.png").write_bytes(picture)


if __name__ == "__main__":
    main()
