"""The admin port: the console in Chromium, and the API against its own description.

Set SCREENSHOTS to a folder to keep a picture of each page.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import urllib.request
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from processes import CATRACA, free_port, start

TOKEN = "token of the test"
POLICY = """
limit.requests = { by = ["account"], quota = "30/1h", plans = { growth = "600/1h" } }
limit.streams = { by = ["account"], concurrent = 5 }
limit.tokens = { by = ["account"], quota = "5M/month", unit = "tokens", cost = 1000 }
limit.exports = { by = ["account"], quota = "10/day", manual = true }
balance.wallet = { by = ["account"], plans.growth.allowance = "5/month" }

[price.chat]
routes = ["POST /v1/chat/completions"]
units = { input = "3/1M", cached = "0.30/1M", output = "15/1M" }
estimate = { input = 2000, cached = 0, output = 1000 }

[serve.usage]
tokens = "openai"
input = ["openai.uncached", "openai.cache_write"]
cached = "openai.cache_read"
output = "openai.output"
"""
SCREENS = {"laptop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 667}}

# The lowest contrast between any text and the backgrounds behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
    const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const linear = it => it <= 10 ? it / 3294.6 : ((it / 255 + 0.055) / 1.055) ** 2.4;
    const paint = color => {
        pixel.fillStyle = color;
        pixel.fillRect(0, 0, 1, 1);
        const [r, g, b] = pixel.getImageData(0, 0, 1, 1).data;
        return 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    };
    const paintBackground = it => {
        if (it !== document.body) paintBackground(it.parentElement);
        return paint(getComputedStyle(it).backgroundColor);
    };
    const hasText = it => [...it.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim());
    return Math.min(...[...document.querySelectorAll("body :not(svg, svg *)")].filter(hasText).map(it => {
        const pair = [paintBackground(it), paint(getComputedStyle(it).color)];
        return Math.max(...pair) / Math.min(...pair);
    }));
}"""


class Gateway(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "policy.toml").write_text(POLICY)
        upstream, self.port, admin_port = free_port(), free_port(), free_port()
        self.admin = f"http://127.0.0.1:{admin_port}"
        start(self, [sys.executable, "provider_api.py", str(upstream)], upstream)
        flags = f"--api-keys --upstream http://127.0.0.1:{upstream}/gpt --listen 127.0.0.1:{self.port} --admin 127.0.0.1:{admin_port}"
        environment = {"CATRACA_ADMIN_TOKEN": TOKEN, "CATRACA_UPSTREAM_HEADER": "Authorization: Bearer key-of-gpt"}
        start(self, [CATRACA, "serve", *flags.split()], admin_port, environment, self.folder)

    def catraca(self, *arguments):
        return subprocess.check_output([CATRACA, *arguments], cwd=self.folder, text=True).strip()

    def customer(self, account, plan, calls):
        """Returns the id of their last call."""
        key = self.catraca("api-key", "create", f"account={account}", f"plan={plan}", "--name", "production")
        self.catraca("credit", "wallet", f"account={account}", "--amount", "20", "--id", f"pay_{account}")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        body = json.dumps({"model": "small", "stream": True}).encode()
        for _ in range(calls):
            with urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{self.port}/v1/chat/completions", body, headers)) as response:
                response.read()
        return response.headers["X-Call-Id"]


class Console(Gateway):
    def setUp(self):
        super().setUp()
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = self.enterContext(sync_playwright()).chromium
        self.browser = chromium.launch(executable_path=os.environ["CHROMIUM"], args=["--no-proxy-server", only_loopback])
        self.addCleanup(self.browser.close)

    def page(self, password=TOKEN, **options):
        return self.browser.new_page(http_credentials={"username": "support", "password": password}, base_url=self.admin, **options)

    def test_support_gets_from_the_first_page_to_a_caller_and_to_one_call(self):
        call = self.customer("acme", "free", 30)
        page = self.page()
        page.goto("/console")
        page.get_by_role("link", name="acme").first.click()
        expect(page.locator("main")).to_contain_text("30 of 30")
        page.get_by_role("searchbox").fill(call)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("0.030066")
        self.assertEqual(self.page(password="a guess").goto("/console").status, 401)

    def test_markup_in_a_name_or_a_search_stays_text(self):
        markup = '"><img/src=x/onerror=alert(1)>'
        self.customer(markup, "free", 1)
        page = self.page()
        page.goto("/console")
        page.get_by_role("link", name=markup).first.click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(markup)
        expect(page.locator("img")).to_have_count(0)

    def test_each_page_is_readable_on_a_laptop_and_a_phone_in_light_and_dark(self):
        self.check_pages({"empty": ""})
        call = self.customer("acme", "free", 26)
        self.customer("bigco", "growth", 40)
        self.customer("a-very-long-name-" * 6, "free", 9)
        self.catraca("credit", "wallet", "account=acme", "--amount", "5", "--id", "trial", "--for", "30d")
        self.catraca("grant", "requests", "account=bigco", "--quota", "900/1h", "--for", "3d", "--reason", "launch week")
        self.check_pages({"overview": "", "caller": "account=acme", "call": call, "nothing": "no-such-id"})

    def check_pages(self, queries):
        for screen, size in SCREENS.items():
            for scheme in ["light", "dark"]:
                page, requested = self.page(viewport=size, color_scheme=scheme), set()
                page.on("request", lambda it, requested=requested: requested.add(it.url.split("?")[0]))
                for name, query in queries.items():
                    with self.subTest(page=name, screen=screen, scheme=scheme):
                        page.goto(f"/console?q={query}")
                        if folder := os.environ.get("SCREENSHOTS"):
                            page.screenshot(path=f"{folder}/{name}-{screen}-{scheme}.png", full_page=True)
                        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), size["width"])
                        self.assertGreaterEqual(page.evaluate(LOWEST_CONTRAST), 4.5)
                self.assertEqual(requested, {f"{self.admin}/console"})
                page.close()


class Api(Gateway):
    def test_answers_follow_the_description(self):
        self.customer("acme", "free", 2)
        # Most generated arguments name a rule or an id that does not exist, which is rightly refused.
        options = "--checks all --exclude-checks positive_data_acceptance --max-examples 30 --seed 1 --no-color"
        schemathesis = Path(sys.executable).with_name("schemathesis")
        command = [schemathesis, "run", f"{self.admin}/openapi.json", "-H", f"Authorization: Bearer {TOKEN}", *options.split()]
        run = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=900)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.assertRegex(run.stdout, r"Tested: 24\b")
