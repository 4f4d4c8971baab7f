"""Two pages in Firefox, which Playwright cannot drive. A page of ours frames each and reports."""

import functools
import http.server
import json
import queue
import shutil
import subprocess
import threading

import pytest
from test_pages import INSPECT

FRAME = """<iframe src="/%s.html" style="width: 375px; height: 800px; border: 0"></iframe><script>
const frame = document.querySelector("iframe"), errors = [];
frame.contentWindow.addEventListener("error", (event) => errors.push(event.message));
frame.onload = async () => {
  const run = (code) => frame.contentWindow.eval(`(${code})()`);
  let found;
  try { found = [await run(%s), await run(%s), errors]; } catch (error) { found = `${error}`; }
  fetch("/", {method: "POST", body: JSON.stringify(found)});
};
</script>"""
#: What each page must do besides, and the result.
PLAY = """async () => {
  const plane = document.querySelector("#playground .plane");
  const count = () => document.querySelectorAll("[data-row]").length, before = count();
  plane.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done, 200)));
  const pixel = document.querySelector("canvas").getContext("2d").getImageData(5, 5, 1, 1).data;
  return count() === before + 1 && pixel[3] === 255 && pixel[0] < 255;
}"""
READ = "() => document.querySelectorAll('.math mjx-container').length > 5"
#: Firefox is to ask nothing of the network by itself.
QUIET = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


@pytest.mark.parametrize(
    ("name", "action"),
    [("book/playground", PLAY), ("notebooks/02-hyperspheres", READ)],
    ids=["play", "read"],
)
def test_a_page_works_in_firefox(book, tmp_path, name, action):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    assert firefox, "Firefox is not on the path. Install it."
    reports = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write((FRAME % (name, json.dumps(INSPECT), json.dumps(action))).encode())

        def do_POST(self):
            reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    settings = (
        f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in QUIET.items()
    )
    (tmp_path / "user.js").write_text("\n".join(settings))
    handler = functools.partial(Handler, directory=book)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        with subprocess.Popen([firefox, "--headless", "--profile", tmp_path, address]) as browser:
            try:
                assert reports.get(timeout=120) == [[], True, []]
            finally:
                browser.terminate()
                server.shutdown()
