"""Opens a local page in headless Chromium."""

import os
import shutil
import subprocess

import pytest

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def opened(page, scratch):
    """The page as the browser built it, and the lines of its console."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on PATH")
    command = [browser, "--headless", *_QUIET.split(), "--disable-sync", f"--user-data-dir={scratch / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it will not start as root otherwise
    command += ["--enable-logging=stderr", "--dump-dom", page.resolve().as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def assert_opens_cleanly(page, scratch):
    """A report's policy blocks all that is not within it, and each block would be a line in the console."""
    built, console = opened(page, scratch)
    assert not console
    assert "default-src 'none'" in built
    assert built.count("<img") == page.read_text("utf-8").count("<img") > 0
    return built
