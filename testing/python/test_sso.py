"""Signs in with Chromium and `stagger login`, over TLS and behind nginx. `app/cli/tests/cli/sso.rs` starts the servers."""

import http.client
import os
import stat
import subprocess
import tempfile
import unittest
import urllib.parse
from pathlib import Path

import psycopg
from pages.cluster import TIMEOUT_SECONDS, WORK_DIRECTORY, call_api
from pages.page_test_case import PageTestCase
from playwright.sync_api import expect

PROXY_URL, MINIMAL_PROXY_URL, TLS_URL, ISSUER = (
    os.environ[name] for name in ["PROXY_URL", "MINIMAL_PROXY_URL", "TLS_URL", "ISSUER"]
)
DESTINATION = "/jobs?search=sales%20load&sort=%7Bicon%7D"


class SignInTest(PageTestCase):
    def is_allowed_url(self, url):
        return url.startswith((PROXY_URL, MINIMAL_PROXY_URL, TLS_URL, ISSUER, "http://127.0.0.1:", "data:"))

    def log_in_account(self, account):
        self.page.get_by_label("Account").fill(account)
        self.click_button("Log in", "form")

    def assert_signed_in(self, url, name):
        self.assert_text_shown(name, "aside")
        self.assertEqual(self.page.url, url)
        cookies = [cookie for cookie in self.context.cookies(url) if cookie["name"].startswith("stagger")]
        self.assertEqual([(cookie["secure"], cookie["httpOnly"]) for cookie in cookies], [(True, True)])

    def start_command(self, arguments, url, **variables):
        environment = {"HOME": self.home, "STAGGER_URL": url, "STAGGER_TLS_CA": os.environ["STAGGER_TLS_CA"]}
        command = [os.environ["STAGGER_BINARY"], *arguments.split()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.enterContext(subprocess.Popen(command, env=environment | variables, text=True, **pipes))
        self.addCleanup(process.kill)
        return process

    def finish_command(self, process, expected_code=0, stdin=""):
        output = process.communicate(stdin, timeout=TIMEOUT_SECONDS)[0]
        self.assertEqual(process.returncode, expected_code, output)
        return output.strip()

    def run_command(self, arguments, url, expected_code=0, **variables):
        return self.finish_command(self.start_command(arguments, url, **variables), expected_code)

    def start_login(self, url, **variables):
        """Returns the process, and the link that it prints."""
        process = self.start_command("login", url, **variables)
        return process, next(line.strip() for line in process.stdout if "/sign-in/cli" in line)

    def setUp(self):
        super().setUp()
        self.home = tempfile.mkdtemp(dir=WORK_DIRECTORY)

    def test_signs_in_at_destination_and_acts_behind_nginx(self):
        self.page.goto(PROXY_URL + DESTINATION)
        self.click_button("Sign in with SSO")
        self.log_in_account("guest")
        self.assert_text_shown("guest@example.com is in no group that has access", "[role=alert]")
        self.check_view("sign-in-rejected")
        self.click_button("Use another account")
        self.log_in_account("analyst")
        self.assert_signed_in(PROXY_URL + DESTINATION, "analyst@example.com")

        script = "fetch('/api/v1/jobs/sales.load/trigger', { method: 'POST' }).then(({ status }) => status)"
        self.assertEqual(self.page.evaluate(script), 200)
        query = "SELECT actor FROM audit WHERE action = 'trigger'"
        self.assertEqual(call_api("/sql", {"query": query}), [{"actor": "analyst@example.com"}])
        self.click_button("Sign out", "aside")
        expect(self.page.get_by_label("Token")).to_be_visible()

    def test_signs_in_with_provider_and_token_over_tls_and_behind_minimal_proxy(self):
        for url, name in [(TLS_URL, "user:analyst"), (MINIMAL_PROXY_URL, "analyst@example.com")]:
            self.context.clear_cookies()
            self.page.goto(url + DESTINATION)
            self.click_button("Sign in with SSO")
            self.log_in_account("analyst")
            self.assert_signed_in(url + DESTINATION, name)

        for url in [TLS_URL, MINIMAL_PROXY_URL, PROXY_URL]:
            self.page.goto("about:blank")
            self.context.clear_cookies()
            self.page.goto(url + DESTINATION)
            self.page.get_by_label("Token").fill("wrong")
            self.page.keyboard.press("Enter")
            self.assert_text_shown("The token is invalid", "[role=alert]")
            self.page.get_by_label("Token").fill(os.environ["STAGGER_TOKEN"])
            self.page.keyboard.press("Enter")
            self.assert_signed_in(url + DESTINATION, "root")

    def test_logs_in_cli_with_local_browser(self):
        self.assertIn("run `stagger login`", self.run_command("jobs", TLS_URL, 1))
        process, link = self.start_login(TLS_URL, BROWSER="/bin/true")
        # An invalid code does not end the login.
        listener = http.client.HTTPConnection("127.0.0.1", int(link.rpartition("port=")[2]), timeout=TIMEOUT_SECONDS)
        listener.request("GET", "/?code=invalid")
        self.assertEqual(listener.getresponse().status, 200)
        listener.close()
        self.page.goto(link)
        self.click_button("Continue with SSO")
        self.log_in_account("operator")
        self.assert_text_shown("return to the terminal", "body")
        self.assertIn("signed in as user:operator with the grants admin:*", self.finish_command(process))

        # A second login ends the first. The provider remembers the account.
        first_token = self.run_command("login --print-token", TLS_URL)
        process, link = self.start_login(TLS_URL, BROWSER="/bin/true")
        self.page.goto(link)
        self.click_button("Continue with SSO")
        self.assert_text_shown("return to the terminal", "body")
        self.finish_command(process)
        self.assertIn("was ended", self.run_command("jobs", TLS_URL, 1, STAGGER_TOKEN=first_token))
        modes = [stat.S_IMODE(path.stat().st_mode) for path in Path(self.home).glob(".local/state/stagger/*")]
        self.assertEqual(modes, [0o600])

        self.run_command("token create ci --role read", TLS_URL)
        self.assertIn("authentication required", self.run_command("jobs", f"{TLS_URL},{PROXY_URL}", 1))
        self.assertIn("invalid token", self.run_command("jobs", TLS_URL, 1, STAGGER_TOKEN="other-0123456789abcdef"))
        token = self.run_command("login --print-token", TLS_URL)
        host = urllib.parse.urlsplit(TLS_URL).hostname
        with psycopg.connect(host=host, user="stagger", password=token, autocommit=True) as connection:
            query = "SELECT actor FROM audit WHERE action = 'token create'"
            self.assertEqual(connection.execute(query).fetchall(), [("user:operator",)])
            self.page.goto(self.run_command("link", TLS_URL))
            self.assert_text_shown("user:operator", "aside")

            self.run_command("logout", TLS_URL)
            self.assertRaisesRegex(psycopg.Error, "run `stagger login` again", connection.execute, query)
        expect(self.page.get_by_label("Token")).to_be_visible()
        self.assertIn("no login is saved", self.run_command("login --print-token", TLS_URL, 1))

    def test_logs_in_cli_over_ssh(self):
        process, link = self.start_login(PROXY_URL, BROWSER="/bin/true", SSH_CONNECTION="dummy")
        other_process, _ = self.start_login(PROXY_URL)
        self.page.goto(link)
        self.assert_text_shown("If someone sent you this link")
        self.save_screenshot("login-confirmation")
        self.click_button("Continue with SSO")
        self.log_in_account("operator")
        code = self.page.locator("output").inner_text()
        self.check_view("login-code")
        self.assertIn("belongs to another login", self.finish_command(other_process, 1, code))
        self.assertIn("signed in as operator@example.com", self.finish_command(process, 0, f" {code}\r\n"))

        self.assertIn("ended 1 session", self.run_command("logout --user operator@example.com", PROXY_URL))
        self.assertIn("run `stagger login` again", self.run_command("jobs", PROXY_URL, 1))
        self.assertEqual(self.run_command("logout", PROXY_URL), "signed out")


if __name__ == "__main__":
    unittest.main()
